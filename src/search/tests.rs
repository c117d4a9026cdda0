//! Searches that the public generator does not make.

use std::collections::BTreeMap;

use super::cases;
use super::check::Check;
use super::generator::Generator;
use crate::program::{Action, Program, Routing, Step};

/// The judge runs each plan twice and, by reachability over the calls that reached the driver,
/// demands that every conflict is ordered and that no wait but a manual one can be left out.
/// `CTXCHECK_PLANS=10000` is the full measurement.
#[test]
fn random_plans_order_every_conflict_with_no_wait_to_spare() {
    let wanted = std::env::var("CTXCHECK_PLANS").map_or(500, |count| count.parse().unwrap());
    let check = Check::named("ambient").unwrap();
    let runner = check.runner().unwrap();
    let shape = check.shape(&*runner);
    let (mut planned, mut rules) = (0, BTreeMap::new());
    for case in 0.. {
        if planned >= wanted {
            break;
        }
        let mut rng = cases::rng(0, case);
        let mut generator = Generator::new(&shape, &mut rng);
        let step = |_| {
            let length = generator.one_of(&[2, 4, 6, 8, 12, 16]);
            let plan = Action::Routing(Routing::Plan(generator.ops(length)));
            Step::new(generator.thread(), plan)
        };
        let program = Program {
            steps: (0..5).map(step).collect(),
            ..Program::default()
        };
        let run = runner.run(&program, shape.devices).unwrap();
        assert_eq!(run.findings, []);
        for (rule, count) in run.coverage.rules {
            *rules.entry(rule.name()).or_insert(0) += count;
        }
        planned = 5 * (case + 1) - rules.get("bad-operation-is-refused").unwrap_or(&0);
    }
    println!("{planned} plans: {rules:?}");
    assert!(rules["conflicts-are-ordered"] > planned / 2);
}
