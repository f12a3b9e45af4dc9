fn main() {
    fairtail_protogen::Package::new("log").generate();
}
