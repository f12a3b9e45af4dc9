//! `fairtail verify`: checks a store, and names each damaged or missing object.

use std::io::Write;

use bytesize::ByteSize;
use fairtail_tier::{Error, Store};
use indicatif::{ProgressBar, ProgressStyle};

use crate::flags::Verify;

const FOUND_DAMAGE: u8 = 1;
const COULD_NOT_CHECK: u8 = 2;

pub(crate) fn run(flags: &Verify) -> Result<(), (String, u8)> {
    let unchecked = |problem| (problem, COULD_NOT_CHECK);
    let url = flags
        .object_store
        .as_ref()
        .ok_or_else(|| unchecked("give the store in --object-store".into()))?;
    let runtime = crate::serve::runtime("store", 0).map_err(unchecked)?;
    let check = async {
        let inventory = Store::open(url, runtime.handle().clone())?.inventory().await?;
        let style = ProgressStyle::with_template(
            "{wide_bar} {decimal_bytes} of {decimal_total_bytes}, {eta} left",
        );
        let bar =
            ProgressBar::new(inventory.bytes()).with_style(style.expect("the template is valid"));
        let damage = inventory.verify(|bytes| bar.inc(bytes)).await;
        bar.finish_and_clear();
        Ok::<_, Error>((inventory, damage?))
    };
    let (inventory, damage) = runtime
        .block_on(check)
        .map_err(|error| unchecked(format!("{error}; check --object-store")))?;
    let (objects, logs, size) =
        (inventory.objects(), inventory.logs(), ByteSize(inventory.bytes()).display().si());
    let checked = format!("{objects} objects ({size}) of {logs} logs");
    // The reader of a pipe may have gone. The exit code still says how it went.
    let print = |line: &dyn std::fmt::Display| drop(writeln!(std::io::stdout(), "{line}"));
    damage.iter().for_each(|finding| print(finding));
    if !damage.is_empty() {
        return Err((
            format!("{} damaged or missing, among {checked}", damage.len()),
            FOUND_DAMAGE,
        ));
    }
    print(&format!("{checked} are sound"));
    Ok(())
}
