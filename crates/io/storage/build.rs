fn main() {
    fairtail_protogen::Package::new("storage")
        .vec(&["Block.filters"])
        .derive("Eq", &["SparseIndex"])
        .skip_eq("Span")
        .generate();
}
