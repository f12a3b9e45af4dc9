fn main() {
    fairtail_protogen::Package::new("raft").generate();
}
