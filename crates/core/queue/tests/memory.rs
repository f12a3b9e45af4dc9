//! The allocator counts the whole process's memory, so this file has only one test.

use std::alloc::System;

use cap::Cap;
use fairtail_queue::{Command, Queue, ReceiveOptions, ReceiveScope, Settings};

#[global_allocator]
static MEMORY: Cap<System> = Cap::new(System, usize::MAX);

const TENANTS: usize = 10_000;

#[test]
fn tenants_that_have_drained_leave_no_memory_behind() {
    for isolation in ["fair", "shared", "per-tenant", "cells", "shuffle", "overflow"] {
        let limits = ["send-rate", "receive-rate", "max-backlog", "max-in-flight", "max-age"];
        let tags = limits.map(|key| (key, "100")).into_iter().chain([("isolation", isolation)]);
        let tags = tags.map(|(key, value)| (format!("fairtail:{key}"), value.into())).collect();
        let (mut queue, mut now) = (Queue::new(Settings { tags, ..Settings::new(0) }), 1000);
        queue.lead(0, now);
        let before = MEMORY.allocated();

        let mut command = Command::default();
        for tenant in (0..TENANTS).map(|tenant| tenant.to_string()) {
            queue.admit(&tenant, now).unwrap();
            command.push_send(&tenant, 0);
        }
        queue.apply(&std::mem::take(&mut command), now, now).unwrap();
        let options = ReceiveOptions {
            max_messages: 1,
            visibility_timeout: 30_000,
            ..ReceiveOptions::default()
        };
        for _ in 0..TENANTS {
            command.leases.extend(queue.receive(options, &ReceiveScope::default(), now, |_| true));
        }
        command.deletes = command.leases.iter().map(|lease| lease.message).collect();
        assert!(MEMORY.allocated() > before + 100 * TENANTS);
        assert_eq!(queue.report(now).tenant_stats.quiet_in_flight, TENANTS as u64);
        queue.apply(&std::mem::take(&mut command), now, now).unwrap();
        while let Some(at) = queue.next_deadline() {
            now = now.max(at);
            queue.counts(&ReceiveScope::default(), now);
        }

        // The first nodes of trees and small tables stay. One word for each tenant would be more.
        let left = MEMORY.allocated() - before;
        assert!(queue.tenants() == 0 && left < 4 * TENANTS, "{isolation}: {left} bytes");
    }
}
