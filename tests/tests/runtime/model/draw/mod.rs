//! Turns a seed into a program.

mod graphs;

use std::time::Duration;

use fastrand::Rng;

use super::program::*;

const WHOLES: usize = 6;
const STATEMENTS: usize = 120;

pub fn program(seed: u64, drivers: Drivers) -> Program {
    let rng = &mut Rng::with_seed(seed);
    let faults = [
        Faults::None,
        Faults::None,
        Faults::None,
        Faults::Transient,
        Faults::Loss,
    ];
    let (faults, pins) = (pick(rng, &faults), rng.bool());
    // A driver's graph is only for data that fits.
    let budgets = match drivers {
        Drivers::Simulated => [4, 6, 100],
        Drivers::Double => [12, 100, 100],
    };
    let settings = Settings {
        drivers,
        threads: rng.usize(1..=3),
        workers: rng.usize(1..=4),
        max_pending_tasks: pick(rng, &[1, 4, 32, 4096, 4096]),
        class_limit: rng.usize(1..=2),
        hook: rng.u32(..4) == 0,
        faults,
        // A task takes at most four wholes' worth, and pins three.
        place_budget: WHOLE_BYTES * (pick(rng, &budgets) + 3 * usize::from(pins)),
        places: std::array::from_fn(|place| PlaceSettings {
            streams: rng.usize(1..=3),
            max_in_flight: pick(rng, &[Some(1), Some(4), None]),
            jitter: Duration::from_micros(pick(rng, &[0, 0, 30, 200])),
            separate_driver: place == 2 && rng.u32(..4) > 0,
        }),
        noise: rng.u64(..),
    };
    let script = |number| {
        Author {
            script: Script::default(),
            drivers,
            place_budget: settings.place_budget,
            pins: pins && number == 0,
            flaws: pick(rng, &[0, 2, 6]),
            cancels: pick(rng, &[0, 30, 70]),
            launches: pick(rng, &[0, 40, 40, 85]),
            parts: pick(rng, &[0, 50, 50, 85]),
            free_views: pick(rng, &[0, 4, 12]),
            rng: rng.fork(),
            cells: 0,
            wholes: Vec::new(),
            graphs: Vec::new(),
            groups: Vec::new(),
            results: Vec::new(),
        }
        .write()
    };
    let scripts = (0..2).map(script).collect();
    Program { settings, scripts }
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Writes one script.
struct Author {
    script: Script,
    drivers: Drivers,
    rng: Rng,
    place_budget: usize,
    pins: bool,
    /// The chances, in percent, that a step is flawed, a group cancelled, a step on a place, and a view
    /// a part. They differ between scripts, so that some stay calm, on the host, or on wholes.
    flaws: u32,
    cancels: u32,
    launches: u32,
    parts: u32,
    /// How many more views and splits each whole gets, which overlap and nest.
    free_views: usize,
    cells: usize,
    /// The views of each live whole, itself first. Even ones are slices, and odd ones are all matrices or all
    /// volumes. The first is never replaced, since it may be pinned.
    wholes: Vec<Vec<usize>>,
    graphs: Vec<usize>,
    groups: Vec<usize>,
    /// Steps whose handles wait to be inputs.
    results: Vec<usize>,
}

/// The first view of every script.
const FROZEN: usize = 0;

/// Data.
impl Author {
    fn chance(&mut self, percent: u32) -> bool {
        self.rng.u32(..100) < percent
    }

    fn say(&mut self, statement: Statement) {
        self.script.statements.push(statement);
    }

    fn new_view(&mut self, form: Form) -> usize {
        let cells = (self.cells..self.cells + LEN).collect();
        let extents = form.extents();
        self.cells += LEN;
        self.script.views.push(View {
            form,
            extents,
            cells,
        });
        self.script.views.len() - 1
    }

    fn create(&mut self, form: Form) -> Vec<usize> {
        let (view, written) = (self.new_view(form), !self.chance(self.flaws * 3));
        self.say(Statement::Create { view, written });
        self.cut(view)
    }

    /// Returns the whole and its new views: two splits of it, and perhaps some views and splits of any.
    fn cut(&mut self, whole: usize) -> Vec<usize> {
        let first = self.script.views.len();
        let all = |author: &Self| {
            Vec::from_iter([whole].into_iter().chain(first..author.script.views.len()))
        };
        self.split(whole);
        self.split(whole);
        // The budget has room for the pins of just so much.
        let may_be_pinned = self.pins && self.wholes.is_empty();
        for _ in 0..if may_be_pinned { 0 } else { self.free_views } {
            let parent = self.view_with_cells(&all(self));
            match self.chance(15) {
                true => self.split(parent),
                false => self.free_view(parent),
            }
        }
        all(self)
    }

    /// A volume has no splits, so it gets two halves.
    fn split(&mut self, parent: usize) {
        let View { form, extents, .. } = self.script.views[parent];
        if form == Form::Volume {
            let (axis, all) = (self.rng.usize(..3), extents.map(|extent| [0, extent]));
            let middle = self.rng.usize(1..=extents[axis]);
            for half in [[0, middle], [middle, extents[axis]]] {
                let mut ends = all;
                ends[axis] = half;
                self.view_at(parent, ends);
            }
            return;
        }
        let [_, height, width] = extents;
        let rows = self.rng.usize(height.div_ceil(2)..=height);
        let cols = self.rng.usize(width.div_ceil(3)..=width);
        self.say(Statement::Split { parent, rows, cols });
        for top in (0..height).step_by(rows) {
            for left in (0..width).step_by(cols) {
                let (down, across) = (
                    [top, height.min(top + rows)],
                    [left, width.min(left + cols)],
                );
                let part = self.script.views[parent].part([[0, 1], down, across]);
                self.script.views.push(part);
            }
        }
    }

    fn view_at(&mut self, parent: usize, ends: [[usize; 2]; 3]) -> usize {
        self.say(Statement::View { parent, ends });
        self.script.views.push(self.script.views[parent].part(ends));
        self.script.views.len() - 1
    }

    fn free_view(&mut self, parent: usize) {
        let mut ends = self.script.views[parent].extents.map(|extent| {
            let ends = [self.rng.usize(..extent), self.rng.usize(..extent)];
            [ends[0].min(ends[1]), ends[0].max(ends[1]) + 1]
        });
        if self.chance(8) {
            ends[2][1] = ends[2][0];
        }
        self.view_at(parent, ends);
    }

    /// A whole, or a new view anywhere in it, that has the shape of another view.
    fn view_like(&mut self, whole: usize, other: usize) -> usize {
        let [outer, extents] = [whole, other].map(|view| self.script.views[view].extents);
        if outer == extents {
            return whole;
        }
        let ends = std::array::from_fn(|axis| {
            let start = self.rng.usize(..=outer[axis] - extents[axis]);
            [start, start + extents[axis]]
        });
        self.view_at(whole, ends)
    }

    fn view_with_cells(&mut self, views: &[usize]) -> usize {
        let has_cells = |&view: &usize| !self.script.views[view].cells.is_empty();
        let views = Vec::from_iter(views.iter().copied().filter(has_cells));
        pick(&mut self.rng, &views)
    }

    /// Lets go of a whole's parts, and splits it again or replaces it. Its tasks may still be pending.
    fn renew(&mut self) {
        let at = self.rng.usize(1..WHOLES);
        let views = std::mem::take(&mut self.wholes[at]);
        for &part in &views[1..] {
            self.say(Statement::Forget(part));
        }
        let whole = views[0];
        if self.rng.bool() {
            self.wholes[at] = self.cut(whole);
            return;
        }
        if self.rng.bool() {
            self.say(Statement::Take(whole));
            let graphs = std::mem::take(&mut self.graphs).into_iter();
            self.graphs = graphs.filter(|&graph| !self.uses(graph, whole)).collect();
        }
        self.say(Statement::Forget(whole));
        self.wholes[at] = self.create(self.script.views[whole].form);
    }

    fn view_of(&mut self, whole: usize) -> usize {
        if self.chance(self.parts) {
            pick(&mut self.rng, &self.wholes[whole][1..])
        } else {
            self.wholes[whole][0]
        }
    }

    fn view(&mut self) -> usize {
        let whole = self.rng.usize(..self.wholes.len());
        self.view_of(whole)
    }
}

/// Steps.
impl Author {
    fn changing(&mut self, view: usize, modes: &[Mode]) -> Use {
        let (mode, intact) = (pick(&mut self.rng, modes), self.chance(30));
        Use { view, mode, intact }
    }

    fn task_uses(&mut self) -> Vec<Use> {
        use Mode::*;
        let mut uses: Vec<Use> = Vec::new();
        for _ in 0..self.rng.usize(1..=3) {
            let view = if self.chance(8) { FROZEN } else { self.view() };
            let views = &self.script.views;
            let form = views[view].form;
            let clashes = uses
                .iter()
                .filter(|other| views[other.view].overlaps(&views[view]));
            let modes: &[Mode] = match (clashes.map(|other| other.mode == Read).min(), form) {
                (Some(false), _) => continue,
                (Some(true), _) | (_, Form::Frozen) => &[Read],
                (_, Form::Matrix | Form::Volume) => {
                    &[Read, Read, Read, Write, Overwrite, Overwrite, Commute]
                }
                _ => &[
                    Read, Read, Read, Write, Overwrite, Overwrite, Overwrite, Commute, Sum, Max,
                    Ordered,
                ],
            };
            uses.push(self.changing(view, modes));
        }
        uses
    }

    /// A slice to read or, for a halo, data like the target; any data to write; and perhaps a slice to
    /// reduce into.
    fn loop_uses(&mut self, has_halo: bool) -> Vec<Use> {
        let [mut slices, mut arrays] =
            [0, 1].map(|first| Vec::from_iter((first..WHOLES).step_by(2)));
        self.rng.shuffle(&mut slices);
        self.rng.shuffle(&mut arrays);
        let on_array = self.chance(40);
        let wholes = if on_array { &arrays } else { &slices };
        let target = match self.chance(self.parts) {
            true => self.view_with_cells(&self.wholes[wholes[1]].clone()),
            false => self.wholes[wholes[1]][0],
        };
        let source = match has_halo {
            true => self.view_like(self.wholes[wholes[0]][0], target),
            false => self.view_of(slices[0]),
        };
        let total = self.view_of(slices[2]);
        let mut uses = vec![
            self.changing(source, &[Mode::Read]),
            self.changing(target, &[Mode::Write, Mode::Overwrite, Mode::Commute]),
        ];
        if !on_array && self.rng.bool() {
            uses.push(self.changing(total, &[Mode::Sum, Mode::Max, Mode::Ordered]));
        }
        uses
    }

    /// A GPU's kernel cannot fail without losing its device.
    fn possible(&self, flaw: Option<Flaw>, kind: Kind) -> Option<Flaw> {
        let is_on_gpu = self.drivers == Drivers::Double && !kind.on_host();
        flaw.filter(|flaw| !(is_on_gpu && matches!(flaw, Flaw::Errs | Flaw::Panics)))
    }

    fn step(&mut self, recorded: bool) -> usize {
        let kind = match (self.chance(self.launches), self.chance(20)) {
            (false, false) => Kind::Host,
            (false, true) => Kind::Loop,
            (true, false) => {
                Kind::Launch(Some(self.rng.usize(..=PLACES)).filter(|&at| at < PLACES))
            }
            (true, true) => Kind::Spread(pick(&mut self.rng, &[None, Some(1), Some(3), Some(7)])),
        };
        let has_halo = matches!(kind, Kind::Spread(_)) && self.chance(70);
        let halo = has_halo.then(|| pick(&mut self.rng, &[0, 1, 1, 2]));
        let mut uses = if kind.is_loop() {
            self.loop_uses(has_halo)
        } else {
            self.task_uses()
        };
        if recorded && kind.is_loop() {
            uses.iter_mut().for_each(|used| used.intact = false);
        }
        let written = uses.iter().find(|used| used.mode == Mode::Write).copied();
        let flaw = self
            .chance(self.flaws)
            .then(|| match (self.rng.u32(..6), kind, written) {
                (0, Kind::Launch(_), _) => Flaw::TooLarge,
                (1, Kind::Host | Kind::Launch(_), Some(written)) if !recorded => {
                    uses.push(Use {
                        mode: Mode::Read,
                        ..written
                    });
                    Flaw::Repeats
                }
                (2 | 3, ..) | (_, Kind::Loop, _) => Flaw::Panics,
                _ => Flaw::Errs,
            });
        let flaw = self.possible(flaw, kind);
        let views = &self.script.views;
        uses.sort_by_key(|used| {
            (
                used.mode != Mode::Read,
                used.mode.reduces(),
                views[used.view].form,
            )
        });
        // A graph with no options at all starts on one worker, which is a path of its own.
        let is_plain =
            self.script.graphs.len().is_multiple_of(2) || self.drivers == Drivers::Double;
        let options = if recorded && is_plain { 0 } else { 15 };
        let step = Step {
            origin: self.script.steps.len(),
            kind,
            uses,
            inputs: Vec::new(),
            halo,
            flaw,
            slow: self.chance(10),
            priority: if self.chance(2 * options) {
                self.rng.i32(-2..=2)
            } else {
                0
            },
            in_class: self.chance(options),
            memory: if self.chance(options) {
                pick(&mut self.rng, &[30, 60])
            } else {
                0
            },
            // Handles that are kept would soon fill the budget for good.
            result_memory: if self.chance(options / 5) { 20 } else { 0 },
            scratch: match flaw {
                Some(Flaw::TooLarge) => self.place_budget + 1,
                _ => pick(&mut self.rng, &[0, 0, 0, 0, WHOLE_BYTES / 2, WHOLE_BYTES]),
            },
        };
        self.script.steps.push(step);
        self.script.steps.len() - 1
    }

    fn submission(&mut self, work: Work, group: Option<usize>) -> Submission {
        use Way::*;
        Submission {
            work,
            group,
            way: pick(
                &mut self.rng,
                &[Direct, Direct, Direct, Blocking, Try, Async],
            ),
            nested: self.chance(4),
            fate: match self.rng.u32(..100) {
                0..3 => Fate::Wait,
                3..60 => Fate::Keep,
                _ => Fate::Drop,
            },
        }
    }

    fn group(&mut self) -> Option<usize> {
        self.groups.get(self.rng.usize(..4)).copied()
    }

    fn submit_step(&mut self, group: Option<usize>) {
        let step = self.step(false);
        let mut submission = self.submission(Work::Step(step), group);
        let kind = self.script.steps[step].kind;
        if !kind.is_loop() && !submission.nested {
            if self.chance(15) {
                self.script.steps[step].inputs = std::mem::take(&mut self.results);
            }
            if kind == Kind::Host
                && group.is_none()
                && self.results.len() < MOST_INPUTS
                && self.chance(30)
            {
                submission.fate = Fate::Input {
                    flattened: self.chance(30),
                };
                self.results.push(step);
                self.script.steps[step].result_memory = pick(&mut self.rng, &[0, 20, 50]);
            }
        }
        self.say(Statement::Submit(submission));
    }

    fn replay(&mut self) {
        let mut graph = match self.graphs.is_empty() || self.chance(35) {
            true => self.graph(),
            false => pick(&mut self.rng, &self.graphs),
        };
        if self.chance(30) {
            graph = self.bind(graph).unwrap_or(graph);
        }
        // The first replay loads the kernels, and only later ones can be a driver's graphs.
        let least = 1 + usize::from(self.drivers == Drivers::Double);
        for _ in 0..self.rng.usize(least..=2 * least) {
            let group = self.group();
            let submission = self.submission(Work::Replay(graph), group);
            self.say(Statement::Submit(submission));
        }
        if self.drivers == Drivers::Double && self.chance(25) {
            self.say(Statement::Discard(graph));
            self.graphs.retain(|&own| own != graph);
        }
    }
}

/// Groups, and the script as a whole.
impl Author {
    fn open(&mut self, plan: GroupPlan) -> usize {
        self.say(Statement::Open(self.script.groups.len()));
        self.script.groups.push(plan);
        self.script.groups.len() - 1
    }

    fn open_group(&mut self) {
        let how = self.chance(self.cancels).then(|| self.rng.u32(..3));
        let deadline = Duration::from_micros(pick(&mut self.rng, &[0, 300, 1000, 5000]));
        let plan = GroupPlan {
            limit: pick(&mut self.rng, &[1, 3, usize::MAX, usize::MAX]),
            deadline: (how == Some(0)).then_some(deadline),
            is_cancelled: how == Some(1),
            ending: match how {
                Some(2) => Ending::Drop,
                _ => pick(&mut self.rng, &[Ending::Wait, Ending::Detach]),
            },
        };
        let group = self.open(plan);
        self.groups.push(group);
    }

    fn end(&mut self, group: usize) {
        if self.script.groups[group].is_cancelled {
            self.say(Statement::Cancel(group));
            for _ in 0..self.rng.usize(..3) {
                self.submit_step(Some(group));
            }
        }
        self.say(Statement::End(group));
    }

    fn scope(&mut self) {
        let (borrowed, is_cancelled) = (self.new_view(Form::Slice), self.chance(self.cancels));
        let scope = self.open(GroupPlan {
            limit: usize::MAX,
            deadline: None,
            is_cancelled,
            ending: Ending::Scope(borrowed),
        });
        let views = self.cut(borrowed);
        // It stands in for one of the slices.
        let outer = std::mem::replace(&mut self.wholes[2], views);
        for _ in 0..self.rng.usize(1..8) {
            let group = self.chance(80).then_some(scope);
            self.submit_step(group);
        }
        self.end(scope);
        self.wholes[2] = outer;
    }

    fn statement(&mut self) {
        let (view, pinned, place) = (self.view(), self.view_of(0), self.rng.usize(..PLACES));
        let on_places = self.launches > 0;
        match self.rng.u32(..200) {
            0..16 => self.say(Statement::Copy(view, Fate::Keep)),
            16 => self.say(Statement::Copy(view, Fate::Wait)),
            17..25 => self.say(Statement::ClearFailure(view)),
            25..33 if on_places => self.say(Statement::Prefetch { view, place }),
            33..38 if self.pins => self.say(Statement::Pin {
                view: pinned,
                place,
            }),
            38..42 if on_places => self.say(Statement::Unpin {
                view: pinned,
                place,
            }),
            42..44 if on_places => self.say(Statement::Hold(place)),
            44..48 if on_places => self.say(Statement::Release(place)),
            48..53 => self.renew(),
            53..55 => self.say(Statement::Settle),
            55 => self.say(Statement::WaitAll),
            56..59 => self.scope(),
            59..71 if self.groups.len() < 2 => self.open_group(),
            59..71 => {
                let group = self.groups.swap_remove(self.rng.usize(..2));
                self.end(group);
            }
            71..83 => self.replay(),
            _ => {
                let group = self.group();
                self.submit_step(group);
            }
        }
    }

    fn write(mut self) -> Script {
        let view = self.new_view(Form::Frozen);
        self.say(Statement::Create {
            view,
            written: true,
        });
        let array = pick(&mut self.rng, &[Form::Matrix, Form::Volume]);
        for form in [Form::Slice, array].into_iter().cycle().take(WHOLES) {
            let views = self.create(form);
            self.wholes.push(views);
        }
        for _ in 0..STATEMENTS {
            self.statement();
        }
        while let Some(group) = self.groups.pop() {
            self.end(group);
        }
        let end = self.script.statements.len();
        for view in self.wholes.concat() {
            self.say(Statement::Copy(view, Fate::Keep));
        }
        self.script.closes_at = pick(&mut self.rng, &[end, self.script.statements.len()]);
        self.script
    }
}
