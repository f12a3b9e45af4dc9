//! Finds the noisy tenants of a trace from what they send. No mode's own judgement is used, so
//! every mode is measured on the same tenants.

use std::collections::BTreeMap;

use fairtail_queue::Millis;

use crate::text::time;
use crate::{Workload, workload::Job};

pub(crate) fn mark(workload: &mut Workload) {
    // In a shorter period, one ordinary job could pass for an overload.
    let period = workload.tolerance.max(10 * typical_job(workload)).max(1000);
    for jobs in workload.jobs.chunk_by(|a, b| a.sent / period == b.sent / period) {
        for tenant in over_their_share(jobs, period * u64::from(workload.workers)) {
            workload.tenants[tenant].is_noisy = true;
        }
    }
    workload.quiet_means = format!(
        "a tenant that never sent more than its share in a period of {} in which more work was \
         sent than the fleet could do. Shares are equal, and what one leaves goes to the others",
        time(period)
    );
}

/// The median tenant's mean job.
fn typical_job(workload: &Workload) -> Millis {
    let mut sums = vec![(0, 0); workload.tenants.len()];
    for job in &workload.jobs {
        let (work, count) = sums[job.tenant];
        sums[job.tenant] = (work + job.takes, count + 1);
    }
    let mut means: Vec<Millis> = sums.into_iter().map(|(work, count)| work / count).collect();
    means.sort_unstable();
    means[(means.len() - 1) / 2]
}

/// The tenants that a max-min fair split of `capacity` leaves short.
fn over_their_share(jobs: &[Job], mut capacity: Millis) -> impl Iterator<Item = usize> {
    let mut work = BTreeMap::<usize, Millis>::new();
    for job in jobs {
        *work.entry(job.tenant).or_default() += job.takes;
    }
    let mut work: Vec<_> = work.into_iter().map(|(tenant, work)| (work, tenant)).collect();
    work.sort_unstable();
    let mut served = 0;
    while served < work.len() && work[served].0 <= capacity / (work.len() - served) as u64 {
        capacity -= work[served].0;
        served += 1;
    }
    work.into_iter().skip(served).map(|(_, tenant)| tenant)
}
