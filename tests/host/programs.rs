//! Random programs, held against a model that knows what each run really did.
//!
//! The profiler chooses each run's pass, and whether to sample it, at random. A collector witnesses those choices.
//! The model checks that they were allowed, and works out every count, sum and status from them by itself.

use crate::support::{NOW, checked, work};
use opmeter::report::{Report, Row, Status, Total};
use opmeter::sdk::{self, Call, Collector, DType, Metric, Reader, Role, Setup, Slot, Tensor, entry};
use opmeter::{Config, Format, Profiler, ReportExt, View};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

const MODELS: [&str; 3] = ["", "encoder", "decoder"];
const PHASES: [&str; 3] = ["", "prefill", "decode"];
/// Each of these has a pass to itself, and counts the scripted clock.
const COUNTERS: [&str; 3] = ["c0", "c1", "c2"];

#[derive(Clone, Debug)]
struct Program {
    passes: usize,
    warmup: u64,
    sample: u64,
    seed: u64,
    runs: Vec<Run>,
}

#[derive(Clone, Debug)]
struct Run {
    kind: Kind,
    calls: Vec<Node>,
    /// A call that a thread with no run of its own makes for this one.
    on_a_worker: Option<Node>,
    ending: Ending,
    is_on_a_new_thread: bool,
    /// A run that another thread makes while this one is open.
    meanwhile: Option<Box<Run>>,
}

/// A model and a phase, by their places in `MODELS` and `PHASES`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    model: usize,
    phase: usize,
}

/// A row: a name with one shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Node {
    name: usize,
    size: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    Completes,
    Fails,
    ProfilerIsOff,
}

impl Kind {
    /// What a call takes. It differs between kinds, so a row that two kinds share is not the same work in both.
    fn time_of(self, node: Node) -> u64 {
        (1 + node.name as u64) * node.size as u64 * (1 + 3 * self.model + self.phase) as u64
    }

    /// What a run takes outside its calls.
    fn gap(self) -> u64 {
        (100 * self.model + 10 * self.phase) as u64
    }
}

fn programs() -> impl Strategy<Value = Program> {
    let node = || (0..2usize, 1..3i64).prop_map(|(name, size)| Node { name, size });
    let kind = (0..MODELS.len(), 0..PHASES.len()).prop_map(|(model, phase)| Kind { model, phase });
    // A few kinds and bodies that come again and again, as in a real program.
    let pools = (prop::collection::vec(kind, 1..4), prop::collection::vec(prop::collection::vec(node(), 0..4), 1..3));
    let runs = pools.prop_flat_map(move |(kinds, bodies)| {
        let plain_run = |endings: Vec<Ending>| {
            let choices = (
                prop::sample::select(kinds.clone()),
                prop::sample::select(bodies.clone()),
                prop::sample::select(endings),
            );
            choices.prop_map(|(kind, calls, ending)| Run {
                kind,
                calls,
                on_a_worker: None,
                ending,
                is_on_a_new_thread: true,
                meanwhile: None,
            })
        };
        let endings = [vec![Ending::Completes; 8], vec![Ending::Fails]].concat();
        let extras = (
            prop::option::weighted(0.03, node()),
            prop::bool::weighted(0.2),
            prop::option::weighted(0.1, plain_run(endings.clone())),
        );
        let run = (plain_run([endings, vec![Ending::ProfilerIsOff]].concat()), extras).prop_map(
            |(run, (on_a_worker, is_on_a_new_thread, meanwhile))| {
                let meanwhile = meanwhile.filter(|_| run.ending != Ending::ProfilerIsOff).map(Box::new);
                Run { on_a_worker, is_on_a_new_thread, meanwhile, ..run }
            },
        );
        prop::collection::vec(run, 0..40)
    });
    let sample = prop_oneof![3 => Just(1), 1 => 2..5u64];
    (1..=COUNTERS.len(), 0..3u64, sample, any::<u64>(), runs).prop_map(|(passes, warmup, sample, seed, runs)| Program {
        passes,
        warmup,
        sample,
        seed,
        runs,
    })
}

/// What the collectors were told at the start of a run.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Witnessed {
    Nothing,
    WarmUp,
    Pass(usize),
}

thread_local!(static WITNESSED: Cell<Witnessed> = const { Cell::new(Witnessed::Nothing) });

struct Witness {
    pass: usize,
}

impl Collector for Witness {
    const NAME: &str = "witness";
    type Reader = Self;

    fn create(setup: &mut Setup) -> sdk::Result<Self> {
        for (pass, name) in (0..).zip(COUNTERS) {
            setup.declare(Metric::counter(name, "count", "").pass(pass));
        }
        Ok(Self { pass: 0 })
    }

    fn reader(&self) -> sdk::Result<Self> {
        Ok(Self { pass: 0 })
    }
}

impl Reader for Witness {
    fn prepare(&mut self, pass: u32) -> sdk::Result<()> {
        self.pass = pass as usize;
        Ok(())
    }

    fn start(&mut self, call: &Call, slots: &mut [Slot]) -> sdk::Result<()> {
        if call.is_run() {
            WITNESSED.set(if call.is_measured() { Witnessed::Pass(self.pass) } else { Witnessed::WarmUp });
        }
        slots[self.pass].set(NOW.get());
        Ok(())
    }
}

/// What happened, in the order in which it did.
enum Event<'a> {
    Began(&'a Run, Witnessed),
    Ended(&'a Run, Witnessed),
}

fn on_a_new_thread<T: Send>(body: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(body).join().unwrap())
}

fn play<'a>(profiler: &Profiler, run: &'a Run, events: &mut Vec<Event<'a>>) {
    let call = |node: Node| {
        profiler.start_with(
            &profiler.site(&node.name.to_string(), "Op", "cpu0"),
            &[Tensor::new(Role::Input, DType::F32, &[node.size])],
        );
        work(run.kind.time_of(node));
        profiler.stop().unwrap();
    };
    profiler.set_enabled(run.ending != Ending::ProfilerIsOff);
    WITNESSED.set(Witnessed::Nothing);
    let _phase = opmeter::phase(PHASES[run.kind.phase]);
    let open = profiler.begin_run_of(MODELS[run.kind.model]);
    let witnessed = WITNESSED.get();
    events.push(Event::Began(run, witnessed));
    if let Some(node) = run.on_a_worker {
        on_a_new_thread(|| call(node));
    }
    if let Some(other) = &run.meanwhile {
        on_a_new_thread(|| play(profiler, other, events));
    }
    for &node in &run.calls {
        call(node);
    }
    work(run.kind.gap());
    if run.ending == Ending::Fails {
        drop(open)
    } else {
        open.end()
    }
    events.push(Event::Ended(run, witnessed));
}

/// A run that should be in the report.
struct Counted<'a> {
    run: &'a Run,
    pass: usize,
}

impl Counted<'_> {
    fn nodes(&self) -> impl Iterator<Item = Node> {
        self.run.calls.iter().copied().chain(self.run.on_a_worker)
    }

    fn is_measured_by(&self, metric: &str) -> bool {
        metric == "duration" || metric == COUNTERS[self.pass]
    }
}

/// The model's books for one kind of run.
#[derive(Default)]
struct Books<'a> {
    counted: Vec<Counted<'a>>,
    /// Warm-up, unsampled, failed and unseen.
    left_out: [u64; 4],
    /// Warm-up runs that are open or that ended well.
    warmups: u64,
    /// For each run after the warm-up, whether it was measured.
    was_sampled: Vec<bool>,
    /// For each pass, the runs that are open or that counted.
    in_pass: [u64; COUNTERS.len()],
}

/// Checks that each choice of the profiler was allowed, and books each run.
fn keep_books<'a>(program: &Program, events: &[Event<'a>]) -> BTreeMap<Kind, Books<'a>> {
    let mut all = BTreeMap::<Kind, Books<'a>>::new();
    for event in events {
        let (Event::Began(run, witnessed) | Event::Ended(run, witnessed)) = *event;
        // Runs that name no model start from the warm-up that named ones have had in their phase.
        let in_its_phase =
            all.iter().filter(|(kind, _)| kind.phase == run.kind.phase && MODELS[run.kind.model].is_empty());
        let warmups = in_its_phase.map(|(_, books)| books.left_out[0]).max().unwrap_or(0);
        let books = all.entry(run.kind).or_insert(Books { warmups, ..Books::default() });
        match (event, run.ending, witnessed) {
            (Event::Began(..), Ending::ProfilerIsOff, _) => assert_eq!(witnessed, Witnessed::Nothing),
            (Event::Began(..), ..) if books.warmups < program.warmup => {
                assert_eq!(witnessed, Witnessed::WarmUp);
                books.warmups += 1;
            }
            (Event::Began(..), _, Witnessed::WarmUp) => panic!("the warm-up is over"),
            (Event::Began(..), _, Witnessed::Nothing) => books.was_sampled.push(false),
            (Event::Began(..), _, Witnessed::Pass(pass)) => {
                assert_eq!(Some(&books.in_pass[pass]), books.in_pass[..program.passes].iter().min());
                books.in_pass[pass] += 1;
                books.was_sampled.push(true);
            }
            (_, Ending::ProfilerIsOff, _) => books.left_out[3] += 1,
            (_, Ending::Fails, _) => {
                books.left_out[2] += 1;
                match witnessed {
                    Witnessed::WarmUp => books.warmups -= 1,
                    Witnessed::Pass(pass) => books.in_pass[pass] -= 1,
                    Witnessed::Nothing => (),
                }
            }
            (_, Ending::Completes, Witnessed::WarmUp) => books.left_out[0] += 1,
            (_, Ending::Completes, Witnessed::Nothing) => books.left_out[1] += 1,
            (_, Ending::Completes, Witnessed::Pass(pass)) => books.counted.push(Counted { run, pass }),
        }
    }
    for block in all.values().flat_map(|books| books.was_sampled.chunks(program.sample as usize)) {
        let sampled = block.iter().filter(|&&was_sampled| was_sampled).count();
        assert!(sampled == 1 || sampled == 0 && block.len() < program.sample as usize);
    }
    all
}

/// The mean over some runs, as a sum and a count, so that two can be compared exactly.
#[derive(Clone, Copy, Debug)]
struct Mean {
    sum: u64,
    runs: u64,
}

impl Mean {
    fn of<'a>(runs: impl Iterator<Item = &'a Counted<'a>>, value: impl Fn(&Counted<'_>) -> u64) -> Self {
        runs.fold(Self { sum: 0, runs: 0 }, |mean, run| Self { sum: mean.sum + value(run), runs: mean.runs + 1 })
    }

    fn equals(self, other: Self) -> bool {
        self.sum * other.runs == other.sum * self.runs
    }
}

/// Some kinds of run, as one part of a report should show them.
struct Expected<'a> {
    books: Vec<&'a Books<'a>>,
}

impl<'a> Expected<'a> {
    fn counted(&self) -> impl Iterator<Item = &'a Counted<'a>> {
        self.books.iter().flat_map(|books| &books.counted)
    }

    /// The mean of something over the runs that measured a metric, and over all that counted.
    fn means(&self, metric: &str, value: impl Fn(&Counted<'_>) -> u64) -> [Mean; 2] {
        [Mean::of(self.counted().filter(|run| run.is_measured_by(metric)), &value), Mean::of(self.counted(), &value)]
    }

    /// Whether the runs that measured a metric were a true miniature of all runs: in their kinds, and in each
    /// kind's calls of these nodes.
    fn is_fair(&self, metric: &str, nodes: &BTreeSet<Node>) -> bool {
        let is_even = |value: &dyn Fn(&Counted<'_>) -> u64| {
            let [measured, all] = self.means(metric, value);
            measured.equals(all)
        };
        let kinds: BTreeSet<_> = self.counted().map(|counted| counted.run.kind).collect();
        let is_sampled = self.books.iter().any(|books| books.left_out[1] > 0);
        !is_sampled
            && kinds.iter().all(|&kind| {
                let calls =
                    |counted: &Counted<'_>, node: Node| counted.nodes().filter(|&own| own == node).count() as u64;
                is_even(&|counted| u64::from(counted.run.kind == kind))
                    && nodes.iter().all(|&node| {
                        is_even(&|counted| if counted.run.kind == kind { calls(counted, node) } else { 0 })
                    })
            })
    }

    fn check(&self, runs: opmeter::report::Runs, rows: &[Row], totals: &indexmap::IndexMap<String, Total>) {
        let left_out = [0, 1, 2, 3].map(|reason| self.books.iter().map(|books| books.left_out[reason]).sum::<u64>());
        assert_eq!(
            (runs.counted, [runs.warmup, runs.unsampled, runs.failed, runs.unseen]),
            (self.counted().count() as u64, left_out)
        );
        let nodes: BTreeSet<_> = self.counted().flat_map(Counted::nodes).collect();
        assert_eq!(rows.len(), nodes.len());
        for &node in &nodes {
            let is_its =
                |row: &&Row| row.name == node.name.to_string() && row.shapes == format!("float32[{}]", node.size);
            self.check_row(node, rows.iter().find(is_its).unwrap());
        }
        for (metric, total) in totals {
            self.check_total(metric, total, &nodes);
        }
    }

    fn check_row(&self, node: Node, row: &Row) {
        let calls_in = |counted: &Counted<'_>| counted.nodes().filter(|&own| own == node).count() as u64;
        assert_eq!(row.calls, self.counted().map(calls_in).sum::<u64>());
        for (metric, value) in &row.values {
            let [calls, _] = self.means(metric, calls_in);
            if calls.sum == 0 {
                assert_eq!((value.status, value.sum), (Status::Missing, None));
                continue;
            }
            let [measured, truth] = self.means(metric, |counted| calls_in(counted) * counted.run.kind.time_of(node));
            assert_eq!(
                (value.calls, value.runs, value.self_sum),
                (calls.sum, measured.runs, Some(measured.sum as i64))
            );
            assert_eq!(value.status, status(self.is_fair(metric, &[node].into())), "{metric} of {node:?}");
            assert!(value.status != Status::Exact || measured.equals(truth));
        }
    }

    fn check_total(&self, metric: &str, total: &Total, nodes: &BTreeSet<Node>) {
        let time_of = |counted: &Counted<'_>, nodes: &mut dyn Iterator<Item = Node>| {
            counted.run.kind.gap() + nodes.map(|node| counted.run.kind.time_of(node)).sum::<u64>()
        };
        // A counter of one thread has the worker's part added. The duration is what passed on the caller's clock.
        let [measured, truth] = self.means(metric, |counted| match metric {
            "duration" => time_of(counted, &mut counted.run.calls.iter().copied()),
            _ => time_of(counted, &mut counted.nodes()),
        });
        if measured.runs == 0 {
            return assert_eq!((total.status, total.sum), (Status::Missing, None));
        }
        assert_eq!((total.runs, total.sum), (measured.runs, Some(measured.sum as i64)));
        assert_eq!(total.status, status(self.is_fair(metric, nodes)), "total of {metric}");
        assert!(total.status != Status::Exact || measured.equals(truth));

        // A median is left out where phases were joined after the profile.
        if let Some(median) = total.median {
            let measured = self.counted().filter(|counted| counted.is_measured_by(metric));
            let mut latencies: Vec<_> =
                measured.map(|counted| time_of(counted, &mut counted.run.calls.iter().copied())).collect();
            latencies.sort_unstable();
            assert_eq!(median.to_f64(), latencies[(latencies.len() - 1) / 2] as f64);
            assert_eq!(total.p99.unwrap().to_f64(), latencies[latencies.len() - 1] as f64);
        }
    }
}

fn status(is_exact: bool) -> Status {
    if is_exact { Status::Exact } else { Status::Estimated }
}

fn profile<'a>(program: &'a Program, events: &mut Vec<Event<'a>>) -> Report {
    let collectors = Config::new().builtin(false).collector(entry!(crate::support::Clock)).collector(entry!(Witness));
    let mut config = collectors.metrics(&COUNTERS[..program.passes]).warmup(program.warmup).sample(program.sample);
    config.settings().sample_seed = Some(program.seed);
    let profiler = Profiler::new(config).unwrap();
    for run in &program.runs {
        if run.is_on_a_new_thread {
            on_a_new_thread(|| play(&profiler, run, events))
        } else {
            play(&profiler, run, events)
        }
    }
    checked(profiler.report())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_value_of_a_random_program_has_the_right_count_sum_and_status(program in programs()) {
        let mut events = Vec::new();
        let report = profile(&program, &mut events);
        let all = keep_books(&program, &events);
        Expected { books: all.values().collect() }.check(report.runs.unwrap(), &report.rows, &report.totals);

        prop_assert_eq!(report.phases.len(), all.len());
        for (kind, books) in &all {
            let phase = report.phases.iter().find(|it| it.model == MODELS[kind.model] && it.phase == PHASES[kind.phase]).unwrap();
            Expected { books: vec![books] }.check(phase.runs, &phase.rows, &phase.totals);
            prop_assert_eq!(phase.totals["duration"].median.is_some(), !books.counted.is_empty());
        }

        let decoding: Vec<_> = all.iter().filter(|(kind, _)| PHASES[kind.phase] == "decode").map(|(_, books)| books).collect();
        if !decoding.is_empty() {
            let chosen = checked(Report::from_json(&report.render(Format::Json, &View::new().phase("decode")).unwrap()).unwrap());
            Expected { books: decoding }.check(chosen.runs.unwrap(), &chosen.rows, &chosen.totals);
        }
    }
}
