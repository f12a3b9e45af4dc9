fn main() {
    fairtail_protogen::Package::new("queue")
        .boxed(&["Command.purge", "Command.change", "Sends.fingerprint"])
        .vec(&["SavedOffsets.bitmap"])
        .derive("Eq", &["Settings", "SettingsChange"])
        .derive("PartialOrd, Ord", &["Aged"])
        .generate();
}
