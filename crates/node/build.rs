fn main() {
    fairtail_protogen::Package::new("node").skip_debug(&["ExchangeKeys"]).generate();
}
