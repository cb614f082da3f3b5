//! Parts against each other, their whole and another split.

use taskweft_scheduler::sync::explore::race;

use super::{Exclusive, FEW, model};
use crate::ErrorKind;
use crate::core::data::Poison;

#[test]
fn another_split_and_the_whole_follow_every_part() {
    model(2, FEW, |ctx| {
        let whole = ctx.data(Vec::from([(); 2].map(|()| Exclusive::default())));
        for part in whole.chunks(1).unwrap() {
            ctx.task(part.write()).run(|part| part[0].add(1));
        }
        let both = &whole.chunks(2).unwrap()[0];
        ctx.task(both.write())
            .run(|both| both[1].add(10 * both[0].get()));
        let seen = ctx.task(whole.read()).run(|whole| whole[1].get());
        assert_eq!(seen.wait().unwrap(), 11);
    });
}

/// One takes the whole's last poison away, while the other adds some.
#[test]
#[cfg_attr(loom, ignore = "too many schedules: shuttle runs it")]
fn a_part_fails_while_its_neighbour_becomes_good() {
    model(2, FEW, |ctx| {
        let whole = ctx.data_from_shape::<u32>(&[2]).unwrap();
        let parts = whole.chunks(1).unwrap();
        let first = ctx.task(parts[0].overwrite()).run(|part| part[0] = 1);
        first.wait().unwrap();
        let failing = ctx.task(parts[0].overwrite());
        let failed = failing.try_run(|_| Err::<(), _>("planned"));
        ctx.task(parts[1].overwrite()).run(|part| part[0] = 7);
        assert_eq!(whole.to_vec().unwrap_err().kind(), ErrorKind::Skipped);
        assert_eq!(parts[1].to_vec().unwrap(), [7]);
        assert_eq!(failed.wait().unwrap_err().kind(), ErrorKind::Failed);
    });
}

/// The same race with no task around it, so that loom can try every schedule.
#[test]
fn a_wholes_flag_follows_the_poison_of_its_parts() {
    model(1, 3, |ctx| {
        let whole = ctx.data_from_shape::<u32>(&[2]).unwrap();
        let parts = whole.chunks(1).unwrap();
        parts[0].datum.set_poison(None);
        let failing = parts[0].clone();
        race(
            move || failing.datum.set_poison(Some(Poison::Unwritten)),
            || parts[1].datum.set_poison(None),
        );
        assert!(whole.datum.poison().is_some());
    });
}
