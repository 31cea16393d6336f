//! A hierarchy of boxes over triangles. Each is split where the surface area heuristic expects rays to cost least.

use std::ops::Range;

pub(super) type Point = [f32; 3];

/// A query's stack has 32 entries, and it gives up silently when they are used.
const MAX_DEPTH: u32 = 30;
/// The most triangles of a leaf, unless the depth is used up.
pub(super) const LEAF_SIZE: usize = 2;
/// The planes that are tried along each axis, plus one.
const BINS: usize = 16;
const LEAF: u32 = 1 << 31;

#[derive(Clone, Copy, Debug)]
pub(super) struct Bounds {
    pub lower: Point,
    pub upper: Point,
}

impl Bounds {
    const EMPTY: Self = Self { lower: [f32::MAX; 3], upper: [f32::MIN; 3] };

    fn around(points: impl IntoIterator<Item = Point>) -> Self {
        points.into_iter().fold(Self::EMPTY, |bounds, point| bounds.union(Self { lower: point, upper: point }))
    }

    fn union(self, other: Self) -> Self {
        Self {
            lower: std::array::from_fn(|axis| self.lower[axis].min(other.lower[axis])),
            upper: std::array::from_fn(|axis| self.upper[axis].max(other.upper[axis])),
        }
    }

    fn extents(self) -> [f64; 3] {
        std::array::from_fn(|axis| (f64::from(self.upper[axis]) - f64::from(self.lower[axis])).max(0.0))
    }

    fn area(self) -> f64 {
        let [x, y, z] = self.extents();
        x * y + y * z + z * x
    }

    fn centre(self) -> Point {
        std::array::from_fn(|axis| self.lower[axis].midpoint(self.upper[axis]))
    }
}

pub(super) struct Node {
    pub bounds: Bounds,
    /// Its stretch of the tree's `order`.
    pub triangles: Range<usize>,
    /// The first of its two children, which are neighbours and come after it.
    pub children: Option<usize>,
    pub parent: i32,
}

pub(super) struct Tree {
    /// The root is the first.
    pub nodes: Vec<Node>,
    pub order: Vec<u32>,
    pub depth: u32,
    pub item_lowers: Vec<Point>,
    pub item_uppers: Vec<Point>,
}

impl Tree {
    pub fn new(triangles: &[[Point; 3]]) -> Self {
        let items: Vec<Bounds> = triangles.iter().map(|&corners| Bounds::around(corners)).collect();
        let node = |order: &[u32], triangles: Range<usize>, parent: i32| {
            let bounds = order[triangles.clone()].iter().fold(Bounds::EMPTY, |all, &it| all.union(items[it as usize]));
            Node { bounds, triangles, children: None, parent }
        };
        let mut order: Vec<u32> = (0..items.len() as u32).collect();
        let (mut nodes, mut pending, mut deepest) = (vec![node(&order, 0..items.len(), -1)], vec![(0, 1)], 1);
        while let Some((parent, depth)) = pending.pop() {
            let Range { start, end } = nodes[parent].triangles;
            deepest = deepest.max(depth);
            if end - start > LEAF_SIZE && depth < MAX_DEPTH {
                // Halving must still be able to reach leaves within the depth.
                let may_be_uneven = depth + 1 + (end - start).ilog2() < MAX_DEPTH;
                let middle = start + split(&mut order[start..end], &items, may_be_uneven);
                nodes[parent].children = Some(nodes.len());
                pending.extend([(nodes.len() + 1, depth + 1), (nodes.len(), depth + 1)]);
                nodes.extend([start..middle, middle..end].map(|triangles| node(&order, triangles, parent as i32)));
            }
        }
        let (item_lowers, item_uppers) = items.iter().map(|item| (item.lower, item.upper)).unzip();
        Self { nodes, order, depth: deepest, item_lowers, item_uppers }
    }

    /// Each node's lower corner and then each one's upper corner, with a child, or with an end of a leaf's stretch.
    pub fn halves(&self) -> [Vec<[u32; 4]>; 2] {
        let half =
            |corner: Point, word: usize| [corner[0].to_bits(), corner[1].to_bits(), corner[2].to_bits(), word as u32];
        let halves = self.nodes.iter().map(|Node { bounds, triangles, children, .. }| {
            let [lower, upper] =
                children.map_or([triangles.start | LEAF as usize, triangles.end], |first| [first, first + 1]);
            (half(bounds.lower, lower), half(bounds.upper, upper))
        });
        let (lowers, uppers) = halves.unzip();
        [lowers, uppers]
    }
}

/// Reorders triangles into two parts, neither of them empty, and returns the length of the first.
fn split(order: &mut [u32], items: &[Bounds], may_be_uneven: bool) -> usize {
    let centres = Bounds::around(order.iter().map(|&it| items[it as usize].centre()));
    let (extents, place) = (centres.extents(), |item: u32, axis: usize| items[item as usize].centre()[axis]);
    let mut best =
        (f64::INFINITY, (0..3).max_by(|&a, &b| extents[a].total_cmp(&extents[b])).unwrap_or(0), order.len() / 2);
    for axis in (0..3).filter(|&axis| may_be_uneven && extents[axis] > 0.0) {
        let mut bins = [(Bounds::EMPTY, 0); BINS];
        for &item in order.iter() {
            let share = (f64::from(place(item, axis)) - f64::from(centres.lower[axis])) / extents[axis];
            let bin = &mut bins[((share * BINS as f64) as usize).min(BINS - 1)];
            *bin = (bin.0.union(items[item as usize]), bin.1 + 1);
        }
        let join = |all: (Bounds, usize), bin: (Bounds, usize)| (all.0.union(bin.0), all.1 + bin.1);
        let (mut before, mut after) = (bins[0], bins);
        (0..BINS - 1).rev().for_each(|plane| after[plane] = join(after[plane], after[plane + 1]));
        for plane in 1..BINS {
            let cost = before.0.area() * before.1 as f64 + after[plane].0.area() * after[plane].1 as f64;
            if cost < best.0 && before.1 > 0 && after[plane].1 > 0 {
                best = (cost, axis, before.1);
            }
            before = join(before, bins[plane]);
        }
    }
    let (_, axis, count) = best;
    order.select_nth_unstable_by(count, |&a, &b| place(a, axis).total_cmp(&place(b, axis)).then(a.cmp(&b)));
    count
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_triangle_is_in_one_leaf_inside_all_its_boxes_and_within_the_depth() {
        let mut random = fastrand::Rng::with_seed(3);
        // Sizes that grow exponentially would make the heuristic split off one triangle at a time.
        let shapes: [fn(usize, f32) -> f32; 3] =
            [|_, noise| noise, |_, _| 1.0, |nth, noise| 1.2f32.powi(nth as i32) * (1.0 + noise / 64.0)];
        for (shape, count) in shapes.into_iter().flat_map(|shape| [0, 1, 3, 400].map(|count| (shape, count))) {
            let triangles: Vec<[Point; 3]> =
                (0..count).map(|nth| [[(); 3]; 3].map(|it| it.map(|()| shape(nth, random.f32())))).collect();
            let tree = Tree::new(&triangles);
            let leaves = tree.nodes.iter().filter(|node| node.children.is_none());
            let mut listed: Vec<u32> =
                leaves.clone().flat_map(|leaf| tree.order[leaf.triangles.clone()].to_vec()).collect();
            listed.sort_unstable();
            assert!(listed.into_iter().eq(0..count as u32));
            assert!(tree.depth <= MAX_DEPTH && leaves.clone().all(|leaf| leaf.triangles.len() <= LEAF_SIZE));
            for Node { bounds, triangles: own, .. } in &tree.nodes {
                let mut corners = tree.order[own.clone()].iter().flat_map(|&it| triangles[it as usize]);
                assert!(
                    corners.all(|at| (0..3).all(|axis| (bounds.lower[axis]..=bounds.upper[axis]).contains(&at[axis])))
                );
            }
        }
    }
}
