//! Finds what is stuck for good in a graph of waits, in time linear in its size.
//!
//! A job is held up by any one edge into it, but a semaphore only by enough of its holders. So a cycle
//! alone proves nothing: first all is taken out that could go on once what is before it has.

/// Its own vertex holds up the one that it leads to.
#[derive(Clone, Copy)]
pub(super) struct Edge<L> {
    pub to: usize,
    pub weight: usize,
    pub label: Option<L>,
}

pub(super) struct Vertex<L> {
    /// It is held up while the edges into it weigh more than this.
    pub slack: usize,
    pub edges: Vec<Edge<L>>,
}

/// The vertices that hold each other up, and all that those hold up.
pub(super) struct Knot<L> {
    /// By vertex, its edges within the knot.
    edges: Vec<Vec<Edge<L>>>,
}

impl<L: Copy> Knot<L> {
    /// It leaves out the edges whose label does not count.
    pub fn of(vertices: &[Vertex<L>], counts: impl Fn(L) -> bool) -> Self {
        let counted = |vertex: &Vertex<L>| {
            let edges = vertex.edges.iter().copied();
            Vec::from_iter(edges.filter(|edge| edge.label.is_none_or(&counts)))
        };
        let mut edges = Vec::from_iter(vertices.iter().map(counted));
        let mut load = vec![0u128; vertices.len()];
        for edge in edges.iter().flatten() {
            load[edge.to] += edge.weight as u128;
        }
        let is_free = |load: &[u128], index: usize| load[index] <= vertices[index].slack as u128;
        let mut free = Vec::from_iter((0..vertices.len()).filter(|&index| is_free(&load, index)));
        while let Some(index) = free.pop() {
            for edge in std::mem::take(&mut edges[index]) {
                let was_free = is_free(&load, edge.to);
                load[edge.to] -= edge.weight as u128;
                free.extend((!was_free && is_free(&load, edge.to)).then_some(edge.to));
            }
        }
        (edges.iter_mut()).for_each(|own| own.retain(|edge| !is_free(&load, edge.to)));
        Self { edges }
    }

    pub fn labels(&self) -> impl Iterator<Item = L> {
        self.edges.iter().flatten().filter_map(|edge| edge.label)
    }

    /// One label from each of some cycles that share no vertex.
    pub fn cuts(mut self) -> Vec<L> {
        let (mut cuts, mut depths) = (Vec::new(), vec![None; self.edges.len()]);
        for root in 0..self.edges.len() {
            // A depth-first search that uses up the edges. Each step has the label that led to it.
            let mut path = vec![(root, None)];
            depths[root] = Some(0);
            while let Some(&(last, _)) = path.last() {
                let Some(Edge { to, label, .. }) = self.edges[last].pop() else {
                    depths[last] = None;
                    path.pop();
                    continue;
                };
                let Some(depth) = depths[to] else {
                    depths[to] = Some(path.len());
                    path.push((to, label));
                    continue;
                };
                cuts.extend(label.or_else(|| path[depth + 1..].iter().find_map(|step| step.1)));
                for (vertex, _) in path.drain(depth..) {
                    (depths[vertex], self.edges[vertex]) = (None, Vec::new());
                }
            }
        }
        cuts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Vertex 0 has the slack, and each edge is labelled with its ends.
    fn knot(slack: usize, edges: &[(usize, usize)]) -> Knot<(usize, usize)> {
        let vertex = |from| {
            let own = edges.iter().filter(|edge| edge.0 == from);
            let edges = own.map(|&label| Edge {
                to: label.1,
                weight: 1,
                label: Some(label),
            });
            Vertex {
                slack: if from == 0 { slack } else { 0 },
                edges: edges.collect(),
            }
        };
        Knot::of(&Vec::from_iter((0..8).map(vertex)), |_| true)
    }

    #[test]
    fn each_cycle_is_cut_once_and_nothing_around_it_is() {
        let edges = [
            (0, 1),
            (1, 2),
            (2, 1),
            (2, 3),
            (3, 4),
            (4, 4),
            (4, 5),
            (6, 7),
        ];
        assert_eq!(knot(0, &edges).labels().count(), 6);
        assert_eq!(knot(0, &edges).cuts(), [(4, 4), (2, 1)]);
    }

    #[test]
    fn a_semaphore_is_stuck_only_if_too_many_of_its_holders_are() {
        let one_stuck = [(0, 1), (1, 2), (2, 0), (4, 0)];
        assert_eq!(knot(1, &one_stuck).labels().count(), 0);
        let both_stuck = [&one_stuck[..], &[(0, 3), (3, 4)]].concat();
        assert_eq!(knot(1, &both_stuck).cuts().len(), 1);
    }
}
