fn main() {
    fairtail_protogen::Package::new("stream")
        .boxed(&["Response.outcome.description", "Response.outcome.inspection"])
        .generate();
}
