//! Draws reports as an SVG: a panel for each, with a row for each mode.

use fairtail_queue::Millis;

use crate::Report;
use crate::outcome::NEVER;
use crate::report::{ModeRow, wait};
use crate::text::{percent, printable, shortened};

const WIDTH: f64 = 960.0;
const MARGIN: f64 = 20.0;
const ROW: f64 = 22.0;
/// From a panel's top to its first row, and from its last to the next panel.
const ABOVE_ROWS: f64 = 74.0;
const BELOW_ROWS: f64 = 38.0;
const LEGEND: f64 = 44.0;
const AXIS_START: f64 = 160.0;
const AXIS_END: f64 = 530.0;
const P90_END: f64 = 606.0;
const BARS_START: f64 = 628.0;
const BAR_COLUMN: f64 = 108.0;
const BAR: f64 = 58.0;
const TICKS: [Millis; 8] = [1, 10, 100, 1000, 10_000, 120_000, 1_800_000, 86_400_000];

/// The chart has its own background, so it stays readable on a page of the other theme.
const STYLE: &str = "\
text{font:12px system-ui,Helvetica,Arial,sans-serif;fill:#1f2328}\
.title{font-size:15px;font-weight:600}.end{text-anchor:end}.middle{text-anchor:middle}\
.page{fill:#fff}.faint{fill:#59636e}.band{fill:#f3f5f7}.track{fill:#dde2e7}.grid{stroke:#d1d9e0}\
.span{stroke:#0969da;stroke-width:2}.dot{fill:#0969da}.ring{fill:#fff;stroke:#0969da;stroke-width:1.5}\
.bad{fill:#c4432b}.use{fill:#6e7781}.limit{stroke:#c4432b;stroke-dasharray:4 3}\
@media(prefers-color-scheme:dark){\
text{fill:#e6edf3}.page{fill:#0d1117}.faint{fill:#9ea7b3}.band{fill:#161b22}.track{fill:#2d333b}\
.grid{stroke:#3d444d}.span{stroke:#58a6ff}.dot{fill:#58a6ff}.ring{fill:#0d1117;stroke:#58a6ff}\
.bad{fill:#ff8a70}.use{fill:#9198a1}.limit{stroke:#ff8a70}}";

struct Canvas {
    elements: Vec<String>,
    /// The wait at the end of the axis, which all panels share.
    max_wait: Millis,
}

pub fn chart(reports: &[Report]) -> String {
    let rows = reports.iter().flat_map(|report| &report.modes);
    let waits = rows.filter_map(|row| row.outcome.waits()).flatten().filter(|&wait| wait != NEVER);
    let max_wait =
        waits.chain(reports.iter().map(|report| report.deadline_ms)).fold(100, Millis::max);
    let mut canvas = Canvas { elements: Vec::new(), max_wait: max_wait.saturating_mul(2) };
    canvas.legend();
    let height = reports.iter().fold(LEGEND, |top, report| canvas.panel(report, top));
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{height}\" \
         viewBox=\"0 0 {WIDTH} {height}\" role=\"img\">\n\
         <title>What quiet tenants suffer in each isolation mode</title>\n<style>{STYLE}</style>\n\
         <rect class=\"page\" width=\"{WIDTH}\" height=\"{height}\"/>\n{}\n</svg>\n",
        canvas.elements.join("\n")
    )
}

impl Canvas {
    fn legend(&mut self) {
        let y = 22.0;
        self.text("faint", MARGIN, y, "Quiet tenants' wait:");
        self.p50(AXIS_START, y);
        self.p90(AXIS_START + 60.0, y);
        self.p99(AXIS_START + 120.0, y);
        self.line("limit", (AXIS_START + 180.0, y - 8.0), (AXIS_START + 180.0, y + 8.0));
        for (n, label) in (0..).zip(["p50", "p90", "p99", "deadline"]) {
            self.text("faint", AXIS_START + 10.0 + 60.0 * f64::from(n), y, label);
        }
        self.text("faint end", WIDTH - MARGIN, y, "Harmed and missed count quiet tenants only");
    }

    /// Draws one report, and returns the y at which it ends.
    fn panel(&mut self, report: &Report, top: f64) -> f64 {
        let title = printable(&report.title());
        self.text("title", MARGIN, top + 16.0, &shortened(&title, 100));
        self.text("faint", MARGIN, top + 36.0, &report.setting());
        let first = top + ABOVE_ROWS;
        let headings = top + ABOVE_ROWS - 12.0;
        let last = first + ROW * report.modes.len() as f64;
        self.text("faint", AXIS_START, headings, "wait (log scale)");
        self.text("faint end", P90_END, headings, "p90");
        for (n, label) in (0..).zip(["tenants harmed", "jobs missed", "fleet use"]) {
            self.text("faint", BARS_START + BAR_COLUMN * f64::from(n), headings, label);
        }
        for n in (0..report.modes.len()).step_by(2) {
            self.rect(
                "band",
                (MARGIN - 6.0, first + ROW * n as f64),
                WIDTH - 2.0 * MARGIN + 12.0,
                ROW,
            );
        }
        let mut labelled = f64::MIN;
        for tick in TICKS {
            let x = self.x(tick);
            if tick <= self.max_wait && x - labelled > 44.0 {
                self.line("grid", (x, first), (x, last));
                let label = if tick == 1 { "\u{2264}1 ms".into() } else { wait(tick) };
                self.text("faint middle", x, last + 11.0, &label);
                labelled = x;
            }
        }
        let deadline = self.x(report.deadline_ms);
        self.line("limit", (deadline, first), (deadline, last));
        for (n, row) in report.modes.iter().enumerate() {
            self.row(row, first + ROW * (n as f64 + 0.5));
        }
        last + BELOW_ROWS
    }

    fn row(&mut self, ModeRow { mode, outcome }: &ModeRow, y: f64) {
        self.text("mode", MARGIN, y, mode);
        if let Some(waits) = outcome.waits() {
            let [p50, p90, p99] = waits.map(|wait| self.x(wait));
            self.line("span", (p50, y), (p99, y));
            self.p99(p99, y);
            self.p90(p90, y);
            self.p50(p50, y);
            self.text("end", P90_END, y, &wait(waits[1]));
        }
        let bars = [
            ("bad", outcome.harmed_share),
            ("bad", outcome.quiet_missed_share),
            ("use", Some(outcome.fleet_use)),
        ];
        for (n, (class, share)) in (0..).zip(bars) {
            let x = BARS_START + BAR_COLUMN * f64::from(n);
            self.rect("track", (x, y - 5.0), BAR, 10.0);
            self.rect(class, (x, y - 5.0), BAR * share.unwrap_or(0.0), 10.0);
            self.text("end", x + BAR + 40.0, y, &percent(share));
        }
    }

    /// A job that never started is at the axis's end.
    fn x(&self, wait: Millis) -> f64 {
        let part = (wait.clamp(1, self.max_wait) as f64).ln() / (self.max_wait as f64).ln();
        AXIS_START + part * (AXIS_END - AXIS_START)
    }

    fn p50(&mut self, x: f64, y: f64) {
        self.elements.push(format!(r#"<circle class="ring" cx="{x:.1}" cy="{y}" r="3"/>"#));
    }

    fn p90(&mut self, x: f64, y: f64) {
        self.elements.push(format!(r#"<circle class="dot" cx="{x:.1}" cy="{y}" r="5"/>"#));
    }

    fn p99(&mut self, x: f64, y: f64) {
        self.line("span", (x, y - 7.0), (x, y + 7.0));
    }

    fn line(&mut self, class: &str, (x1, y1): (f64, f64), (x2, y2): (f64, f64)) {
        self.elements.push(format!(
            r#"<line class="{class}" x1="{x1:.1}" y1="{y1}" x2="{x2:.1}" y2="{y2}"/>"#
        ));
    }

    fn rect(&mut self, class: &str, (x, y): (f64, f64), width: f64, height: f64) {
        self.elements.push(format!(
            r#"<rect class="{class}" x="{x}" y="{y}" width="{width:.1}" height="{height}"/>"#
        ));
    }

    /// `y` is the vertical centre of the text.
    fn text(&mut self, class: &str, x: f64, y: f64, text: &str) {
        let text = quick_xml::escape::escape(text);
        let y = y + 4.0;
        self.elements.push(format!(r#"<text class="{class}" x="{x:.1}" y="{y}">{text}</text>"#));
    }
}
