//! What lets a winding number take a distant node as a whole: the Taylor expansion of its triangles' solid angle, to the
//! second order, about their centre. The method is that of Barill and others, "Fast winding numbers for soups and
//! clouds" (2018).

use std::array::from_fn;

use super::tree::{Point, Tree};

/// Integrals over some triangles. Positions are taken from one origin, so those of two sets add up.
#[derive(Clone, Copy, Default)]
struct Moments {
    area: f64,
    position: [f64; 3],
    /// Of the normal's component `i`: alone, times the position's `j`, and times its `j` and `k`.
    normal: [f64; 3],
    first: [[f64; 3]; 3],
    second: [[[f64; 3]; 3]; 3],
}

impl Moments {
    fn of([a, b, c]: [[f64; 3]; 3]) -> Self {
        let (u, v): ([f64; 3], [f64; 3]) = (from_fn(|i| b[i] - a[i]), from_fn(|i| c[i] - a[i]));
        let normal: [f64; 3] = from_fn(|i| (u[(i + 1) % 3] * v[(i + 2) % 3] - u[(i + 2) % 3] * v[(i + 1) % 3]) / 2.0);
        let (area, centre) =
            (normal.iter().map(|it| it * it).sum::<f64>().sqrt(), from_fn::<_, 3, _>(|i| (a[i] + b[i] + c[i]) / 3.0));
        let mean_product =
            |j: usize, k: usize| (a[j] * a[k] + b[j] * b[k] + c[j] * c[k] + 9.0 * centre[j] * centre[k]) / 12.0;
        Self {
            area,
            position: centre.map(|it| it * area),
            normal,
            first: normal.map(|n| centre.map(|it| n * it)),
            second: normal.map(|n| from_fn(|j| from_fn(|k| n * mean_product(j, k)))),
        }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            area: self.area + other.area,
            position: from_fn(|i| self.position[i] + other.position[i]),
            normal: from_fn(|i| self.normal[i] + other.normal[i]),
            first: from_fn(|i| from_fn(|j| self.first[i][j] + other.first[i][j])),
            second: from_fn(|i| from_fn(|j| from_fn(|k| self.second[i][j][k] + other.second[i][j][k]))),
        }
    }
}

/// For each node, the 36 numbers that Warp keeps, in its order.
pub(super) fn expansions(tree: &Tree, triangles: &[[Point; 3]]) -> Vec<f32> {
    const X: usize = 0;
    const Y: usize = 1;
    const Z: usize = 2;
    let origin = triangles.first().map_or([0.0; 3], |corners| corners[0].map(f64::from));
    let relative = |point: Point| from_fn::<_, 3, _>(|i| f64::from(point[i]) - origin[i]);
    let mut moments = vec![Moments::default(); tree.nodes.len()];
    for (number, node) in tree.nodes.iter().enumerate().rev() {
        let own =
            tree.order[node.triangles.clone()].iter().map(|&it| Moments::of(triangles[it as usize].map(relative)));
        moments[number] = node
            .children
            .map_or_else(|| own.fold(Moments::default(), Moments::plus), |it| moments[it].plus(moments[it + 1]));
    }

    let mut numbers = Vec::new();
    for (node, Moments { area, position, normal, first, second }) in tree.nodes.iter().zip(moments) {
        let (lower, upper) = (relative(node.bounds.lower), relative(node.bounds.upper));
        let p: [f64; 3] = from_fn(|i| if area > 0.0 { position[i] / area } else { lower[i].midpoint(upper[i]) });
        // The same moments, about that centre.
        let n2 = |i: usize, j: usize| first[i][j] - normal[i] * p[j];
        let n3 = |i: usize, j: usize, k: usize| {
            second[i][j][k] - p[j] * first[i][k] - p[k] * first[i][j] + normal[i] * p[j] * p[k]
        };
        let centre: [f64; 3] = from_fn(|i| p[i] + origin[i]);
        let parts: [&[f64]; 11] = [
            &centre,
            &normal,
            &[X, Y, Z].map(|i| n2(i, i)),
            &[X, Y, Z].map(|i| n3(i, i, i)),
            &[2.0 * (n3(X, Y, Z) + n3(Y, Z, X) + n3(Z, X, Y))],
            &[(X, Y), (X, Z), (Y, Z), (Y, X), (Z, X), (Z, Y)].map(|(i, j)| 2.0 * n3(i, i, j) + n3(j, i, i)),
            &[(X, Y), (Y, X), (Y, Z), (Z, Y), (Z, X), (X, Z)].map(|(i, j)| n2(i, j)),
            &node.bounds.lower.map(f64::from),
            &node.bounds.upper.map(f64::from),
            &centre.map(|it| it * area),
            &[area, (0..3).map(|i| (p[i] - lower[i]).max(upper[i] - p[i]).powi(2)).sum()],
        ];
        numbers.extend(parts.into_iter().flatten().map(|&number| number as f32));
    }
    numbers
}
