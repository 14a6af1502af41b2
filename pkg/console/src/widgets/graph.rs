//! A graph from left to right, as SVG. A narrow screen shows it as a nested list.

use flotilla_link::message::abridge;
use maud::{Markup, html};
use rust_sugiyama::{configure::Config, from_vertices_and_edges};

use super::{Tone, badge, scrolling};

const WIDTH: f64 = 256.0;
const HEIGHT: f64 = 46.0;
const COLUMN_GAP: f64 = 48.0;
const ROW_GAP: f64 = 10.0;
/// Leaves room for a node's outline when it has the focus.
const MARGIN: f64 = 4.0;
/// What fits in a node. Its tooltip has the rest.
const MAX_NAME_CHARS: usize = 26;
const MAX_DETAIL_CHARS: usize = 34;

pub struct Node {
    pub name: String,
    pub detail: String,
    pub tone: Option<Tone>,
    pub url: Option<String>,
}

#[derive(Default)]
pub struct Graph {
    nodes: Vec<Node>,
    edges: Vec<(u32, u32)>,
}

impl Graph {
    pub fn add(&mut self, node: Node) -> u32 {
        self.nodes.push(node);
        self.nodes.len() as u32 - 1
    }

    pub fn add_before(&mut self, other: u32, node: Node) {
        let new = self.add(node);
        self.edges.push((new, other));
    }

    pub fn add_after(&mut self, other: u32, node: Node) -> u32 {
        let new = self.add(node);
        self.edges.push((other, new));
        new
    }

    /// Each node's top left corner. All nodes are connected, since each but the first is added to another.
    fn positions(&self) -> Vec<(f64, f64)> {
        // The layout runs downwards, so its axes are swapped. It puts the first node last.
        let sizes = Vec::from_iter((0..self.nodes.len() as u32).map(|id| (id, (HEIGHT, WIDTH))));
        let config = Config { vertex_spacing: ROW_GAP, ..Config::default() };
        let mut positions = vec![(0.0, 0.0); sizes.len()];
        for (id, (y, x)) in
            from_vertices_and_edges(&sizes, &self.edges, &config).into_iter().flat_map(|own| own.0)
        {
            positions[id] = (x * (WIDTH + COLUMN_GAP) / (WIDTH + ROW_GAP), -y);
        }
        let (left, top) = positions
            .iter()
            .fold((f64::MAX, f64::MAX), |(left, top), (x, y)| (x.min(left), y.min(top)));
        positions
            .iter()
            .map(|(x, y)| ((x - left + MARGIN).round(), (y - top + MARGIN).round()))
            .collect()
    }

    pub fn render(&self, label: &str) -> Markup {
        let positions = self.positions();
        let width = positions.iter().map(|own| own.0).fold(0.0, f64::max) + WIDTH + MARGIN;
        let height = positions.iter().map(|own| own.1).fold(0.0, f64::max) + HEIGHT + MARGIN;
        let curve = |(from, to): &(u32, u32)| {
            let ((x1, y1), (x2, y2)) = (positions[*from as usize], positions[*to as usize]);
            let (x1, y1, y2, middle) =
                (x1 + WIDTH, y1 + HEIGHT / 2.0, y2 + HEIGHT / 2.0, x2 - COLUMN_GAP / 2.0);
            format!("M{x1} {y1}C{middle} {y1} {middle} {y2} {x2} {y2}")
        };
        let picture = scrolling(
            label,
            html! {
                svg .graph width=(width) height=(height) {
                    @for edge in &self.edges { path .edge d=(curve(edge)) {} }
                    @for (node, (x, y)) in self.nodes.iter().zip(&positions) {
                        g .node .(node.tone.unwrap_or(Tone::Muted)) transform={ "translate(" (x) " " (y) ")" } {
                            @match &node.url {
                                Some(url) => a href=(url) { (shape(node)) },
                                None => (shape(node)),
                            }
                        }
                    }
                }
            },
        );
        let sources = self.edges.iter().filter(|(_, to)| *to == 0).map(|(from, _)| *from);
        html! {
            .picture { (picture) }
            ul .card .plain .outline aria-label=(label) {
                @for source in sources { li { (line(&self.nodes[source as usize])) } }
                (self.branch(0))
            }
        }
    }

    fn branch(&self, id: u32) -> Markup {
        let children =
            Vec::from_iter(self.edges.iter().filter(|(from, _)| *from == id).map(|(_, to)| *to));
        html! {
            li {
                (line(&self.nodes[id as usize]))
                @if !children.is_empty() { ul .plain { @for child in children { (self.branch(child)) } } }
            }
        }
    }
}

fn line(Node { name, detail, tone, url }: &Node) -> Markup {
    html! {
        @match url { Some(url) => a href=(url) { (name) }, None => strong { (name) } }
        " "
        @match tone { Some(tone) => (badge(*tone, detail)), None => span .hint { (detail) } }
    }
}

fn shape(node: &Node) -> Markup {
    let symbol = node.tone.map(|tone| match tone {
        Tone::Bad => "✕",
        Tone::Warning => "!",
        Tone::Busy => "◔",
        Tone::Muted => "–",
        Tone::Good => "✓",
    });
    let left = if symbol.is_some() { 34 } else { 12 };
    html! {
        title { (node.name) ": " (node.detail) }
        rect width=(WIDTH) height=(HEIGHT) rx="8" {}
        @if let Some(symbol) = symbol { text .symbol x="18" y="28" aria-hidden="true" { (symbol) } }
        text .name x=(left) y="19" { (abridge(&node.name, MAX_NAME_CHARS)) }
        text .detail x=(left) y="36" { (abridge(&node.detail, MAX_DETAIL_CHARS)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edges_point_right_no_nodes_overlap_and_a_graph_always_looks_the_same() {
        let node = || Node { name: String::new(), detail: String::new(), tone: None, url: None };
        for seed in 0..200 {
            let (mut random, mut graph) = (fastrand::Rng::with_seed(seed), Graph::default());
            let template = graph.add(node());
            (0..random.u8(..8)).for_each(|_| graph.add_before(template, node()));
            for _ in 0..random.u8(..8) {
                let copy = graph.add_after(template, node());
                (0..random.u8(..5)).for_each(|_| _ = graph.add_after(copy, node()));
            }
            let all = graph.positions();
            assert_eq!(all, graph.positions(), "{seed}");
            let is_forward =
                |(from, to): &(u32, u32)| all[*from as usize].0 + WIDTH < all[*to as usize].0;
            assert!(graph.edges.iter().all(is_forward), "{seed}: {all:?}");
            for (index, (x, y)) in all.iter().enumerate() {
                let is_apart =
                    |(u, v): &(f64, f64)| (x - u).abs() >= WIDTH || (y - v).abs() >= HEIGHT;
                assert!(all[..index].iter().all(is_apart), "{seed}: {all:?}");
            }
        }
    }
}
