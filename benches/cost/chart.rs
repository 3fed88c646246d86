//! Rows per CPU-second as SVG: a small panel of bars for each topic that the peers read.

use std::fmt::Write;

use crate::{measure::Spread, shapes::Feed};

const PANELS_ACROSS: usize = 5;
const PANEL_WIDTH: f64 = 220.0;
const PANEL_HEIGHT: f64 = 110.0;
const LONGEST_BAR: f64 = 150.0;
const LEFT: f64 = 16.0;
const TOP: f64 = 104.0;
const COLOURS: [(&str, &str); 4] = [
    ("floor", "#a1a1aa"),
    ("routineload", "#1d4ed8"),
    ("Flink connector", "#c2410c"),
    ("Kafka connector", "#b8860b"),
];

pub struct Bar {
    pub feed: Feed,
    pub name: &'static str,
    pub rate: Spread,
}

pub fn draw(bars: &[Bar]) -> String {
    let panels: Vec<_> = bars
        .chunk_by(|a, b| a.feed.to_string() == b.feed.to_string())
        .filter(|panel| panel[0].feed.encoding.is_passed_through())
        .collect();
    let width = LEFT + PANEL_WIDTH * PANELS_ACROSS as f64;
    let height = TOP - 16.0 + PANEL_HEIGHT * panels.len().div_ceil(PANELS_ACROSS) as f64;
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width} {height}' font-family='sans-serif' font-size='13' fill='#27272a'>
<rect width='{width}' height='{height}' fill='#fff'/>
<text x='{LEFT}' y='26' font-size='16' font-weight='bold'>Thousands of rows per CPU-second: longer is cheaper</text>
<text x='{LEFT}' y='46'>Real Kafka into a stand-in that only counts. Medians, with the range as a line. Each row size has its own scale.</text>\n"
    );
    let has_run = |(name, _): &&(&str, &str)| bars.iter().any(|bar| bar.name == *name);
    for (index, (name, colour)) in COLOURS.iter().filter(has_run).enumerate() {
        let x = LEFT + 150.0 * index as f64;
        let swatch = format!("<rect x='{x}' y='60' width='12' height='12' fill='{colour}'/>");
        writeln!(svg, "{swatch}<text x='{}' y='71'>{name}</text>", x + 18.0).unwrap();
    }
    for (index, panel) in panels.iter().enumerate() {
        let (x, feed) = (
            LEFT + PANEL_WIDTH * (index % PANELS_ACROSS) as f64,
            panel[0].feed,
        );
        let top = TOP + PANEL_HEIGHT * (index / PANELS_ACROSS) as f64;
        let alike = bars
            .iter()
            .filter(|bar| bar.feed.shape.bytes == feed.shape.bytes);
        let scale = LONGEST_BAR / alike.map(|bar| bar.rate.most).fold(0.0, f64::max);
        writeln!(
            svg,
            "<text x='{x}' y='{top}' font-weight='bold'>{feed}</text>"
        )
        .unwrap();
        for (row, (name, colour)) in COLOURS.iter().enumerate() {
            let Some(Bar { rate, .. }) = panel.iter().find(|bar| bar.name == *name) else {
                continue;
            };
            let y = top + 8.0 + 18.0 * row as f64;
            let [least, median, most] = [rate.least, rate.median, rate.most].map(|r| r * scale);
            writeln!(
                svg,
                "<g transform='translate({x} {y})'><rect width='{median:.0}' height='14' fill='{colour}'/>\
                 <path d='M{least:.0} 7H{most:.0}' stroke='#27272a'/><text x='{:.0}' y='12'>{:.0}</text></g>",
                most + 5.0,
                rate.median,
            )
            .unwrap();
        }
    }
    svg + "</svg>\n"
}
