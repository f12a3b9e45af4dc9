//! Scenarios and traces as people and spreadsheets write them.

use fairtail_simulate::{Mode, Options, Report, Workload, chart, run, scenario, table, trace};

const CLEAN: &str = "time,tenant,duration\n0,a,0.25\n1.5,b,2\n61,a,1.5\n";
const SCENARIO: &str =
    "workers = 2\nduration = 9\ndeadline = 5\n[[tenants]]\nname = 'a'\nrate = 1\njob-time = 1\n";

fn read(file: impl AsRef<[u8]>) -> Result<Workload, String> {
    let options = Options { workers: Some(4), deadline: Some(60_000), ..Options::default() };
    trace::read("test", file.as_ref(), &options)
}

#[test]
fn a_trace_is_the_same_however_it_is_saved() {
    for file in [
        "\u{feff}Time;Tenant;Duration\r\n0;a;0,25\r\n;;\r\n\r\n1,5;b;2\r\n61;a;1,500\r\n",
        "time_s,tenant,duration\n46095.0000,a,0.25\n46096.5000,b,2\n46156.0000,a,1.5",
        "Jobs in March\n\nDURATION\tnote\tTENANT\tTIME\n1.5\tx,y\ta\t61\n250ms\t\t a \t0\n2s\t\tb\t1.5",
        "timestamp,tenant,Duration (ms)\r1772357400,a,250\r1772357401.5,b,2000\r1772357461,a,1500\r",
        "time,tenant,duration\n1772357400000,a,\"0,25\"\n1772357401500,b,0:00:02\n1772357461000,a,\"1,5\"",
        "time,tenant,duration_us\n1772357400000000,a,250000\n1772357401500000,b,2000000\n1772357461000000,a,1500000",
        "time,tenant,Duration (ns)\n1772357400000000000,a,25e7\n1772357401500000000,b,2e9\n1772357461000000000,a,15e8",
        "time,tenant,duration\n2026-03-01 09:30,a,.25\n2026-03-01T09:30:01.5,b,2\n2026/03/01 09:31:01,a,1.5",
        "time,tenant,duration\n2026-03-01T09:30:00Z,a,.25\n2026-03-01 10:30:01.5 +0100,b,2\n\
         2026-03-01 09:31:01 UTC,a,1.5",
    ] {
        assert_eq!(read(file), Ok(read(CLEAN).unwrap()), "{file}");
    }
}

#[test]
fn unknown_headings_are_listed_and_options_can_name_them() {
    let file = "Enqueued At,account,took_ms\n0,a,250\n1.5,b,2000\n61,a,1500\n";
    let problem = read(file).unwrap_err();
    assert!(
        problem.contains(r#"the headings are "Enqueued At", "account", "took_ms""#),
        "{problem}"
    );
    let columns = ["enqueued at", "account", "took_ms"].map(|heading| Some(heading.into()));
    let options =
        Options { workers: Some(4), deadline: Some(60_000), columns, ..Options::default() };
    assert_eq!(trace::read("test", file.as_bytes(), &options), read(CLEAN));
}

#[test]
fn a_bad_trace_is_refused_with_its_place_and_cause() {
    for (row, expected) in [
        ("5,a,NaN", "line 6, column 3: the duration cannot be \"NaN\""),
        ("5,a,-1", "line 6, column 3"),
        ("5,a,1e300", "0 to 12 hours"),
        ("5,a", "line 6, column 3"),
        ("5,a,0,25", "line 6, column 4: there are more cells"),
        ("5,a,\"1,250\"", "both decimal points and decimal commas"),
        ("5,\"a,1\r\n6,b,1", "line 6: a quote is opened"),
        ("-5,a,1", "line 6, column 1"),
        ("20260301093000,a,1", "line 6, column 1: the time cannot be"),
        ("inf,a,1", "line 6, column 1"),
        ("1772357400,a,1", "3650 days"),
        ("01/02/2026 09:30,a,1", "the year first"),
        ("2026-03-01 09:30,a,1", "earlier rows have seconds"),
    ] {
        let problem = read(format!("{}\r\n{row}", CLEAN.replace('\n', "\r\n"))).unwrap_err();
        assert!(problem.contains(expected), "{row}: {problem}");
    }
    for (file, expected) in [
        (&b"time,tenant,duration\n0,a,\"1,250\""[..], "thousands separator"),
        (
            b"time,tennant,duration\n",
            "line 1: there is no column \"tenant\" (the nearest is \"tennant\")",
        ),
        (b"time,tenant,duration,Time\n", "columns 1 and 4"),
        (b"time,tenant,duration\n", "no jobs"),
        (b"time,tenant,duration\n0,caf\xe9,1", "line 2, column 6: this is not UTF-8"),
        (b"\xff\xfet\0i\0", "UTF-16"),
        (b"time,tenant,duration\n46095.395833,a,1", "day numbers"),
        (b"", "no header"),
    ] {
        let problem = read(file).unwrap_err();
        assert!(problem.contains(expected), "{problem}");
    }
}

#[test]
fn a_traces_noisy_tenants_are_those_that_overload_the_fleet() {
    let steady: String = (0..600).map(|n| format!("{n},busy,1.5\n{n},small,0.1\n")).collect();
    let file = format!("time,tenant,duration\n{steady}{}", "300,flood,1\n".repeat(200));
    let outcome = run(&read(file).unwrap(), Mode::Shared);
    let noisy: Vec<_> = outcome.tenants.iter().map(|tenant| tenant.is_noisy).collect();
    assert_eq!(
        (noisy, outcome.harmed_tenants),
        (vec![false, true, false], vec!["busy".into(), "small".into()])
    );
}

#[test]
fn a_bad_scenario_is_refused_with_its_key_and_place() {
    let tag = |tag| format!("job-time = 1\n[tags]\n{tag}");
    for (from, to, expected) in [
        (
            "workers",
            "wokers",
            "line 1, column 1: unknown key \"wokers\"; the nearest known one is \"workers\"",
        ),
        ("job-time", "jobtime", "the nearest known one is \"job-time\""),
        ("workers = 2", "", "\"workers\" is missing"),
        ("workers = 2", "workers = 0", "\"workers\" cannot be \"0\""),
        ("workers = 2", "workers = ", "line 1, column 11"),
        ("duration = 9", "duration = 1e300", "line 2, column 1: \"duration\""),
        ("rate = 1", "rate = nan", "line 6, column 1: \"rate\""),
        ("rate = 1", "rate = -1", "line 6, column 1: \"rate\""),
        ("rate = 1", "rate = 1e6", "more than 2,000,000 jobs"),
        ("rate = 1", "rate = 1e-300", "no job is sent"),
        ("rate = 1", "rate = 1\nstart = 9", "\"start\" must be before"),
        ("rate = 1", "burst = 2000000\nfailing = 1", "5,000,000 deliveries"),
        (
            "job-time = 1",
            &tag("'fairtail:wieght:a' = 3"),
            "nearest known one is \"fairtail:weight\"",
        ),
        ("job-time = 1", &tag("max-age = 3"), "nearest known one is \"fairtail:max-age\""),
        (
            "job-time = 1",
            &tag("'fairtail:cells' = 0"),
            "line 9, column 1: the tag \"fairtail:cells\"",
        ),
        ("job-time = 1", &tag("'fairtail:isolation' = 'fair'"), "every mode is run"),
    ] {
        let file = SCENARIO.replace(from, to);
        let problem = scenario::read("test", file.as_bytes(), &Options::default()).unwrap_err();
        assert!(problem.contains(expected), "{to}: {problem}");
    }
}

#[test]
fn names_stay_text_in_the_table_and_the_chart() {
    let file = format!(
        "name = \"<b>&\\u001b[2J\"\n{}noisy = true",
        SCENARIO.replace("'a'", "\"\\u0007\"")
    );
    let workload = scenario::read("test", file.as_bytes(), &Options::default()).unwrap();
    let reports = [Report::new(&workload, &Mode::ALL)];
    let (table, chart) = (table(&reports), chart(&reports));
    assert!(table.starts_with(r"<b>&\u{1b}[2J") && table.contains(r"noisy: \u{7}"), "{table}");
    assert!(chart.contains(r">&lt;b&gt;&amp;\u{1b}[2J</text>"), "{chart}");
}

#[test]
fn what_would_be_misread_or_do_nothing_is_refused() {
    for (file, expected) in [
        (SCENARIO.replace("job-time = 1", "job-time = '1,500ms'"), "give a time"),
        (format!("{SCENARIO}count = 2\n[tags]\n'fairtail:weight:a' = 2"), "which is no tenant"),
        (format!("{SCENARIO}[tags]\n'fairtail:dedicated' = 'a ab'"), "the nearest one is \"a\""),
    ] {
        let problem = scenario::read("test", file.as_bytes(), &Options::default()).unwrap_err();
        assert!(problem.contains(expected), "{problem}");
    }
}
