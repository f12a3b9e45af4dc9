fn main() {
    fairtail_protogen::Package::new("metadata")
        .boxed(&[
            "Command.change.create",
            "Command.change.add_user",
            "Command.change.edit_user",
            "Command.change.reencrypt",
        ])
        .vec(&["Reencryption.replaces"])
        .derive("Eq", &["Listing", "Placement", "Roster"])
        .skip_debug(&["User", "UserEdit"])
        .generate();
}
