fn main() {
    fairtail_protogen::Package::new("rpc").generate();
}
