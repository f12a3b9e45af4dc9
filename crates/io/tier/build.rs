fn main() {
    fairtail_protogen::Package::new("tier")
        .derive("Eq", &["Edit", "Manifest", "ManifestNode"])
        .generate();
}
