//! The end of a scope, against the tasks that use what it borrows.

use super::{Exclusive, FEW, model};
use crate::ErrorKind;

#[test]
fn a_scope_outlasts_the_tasks_that_borrow_and_their_children() {
    model(2, FEW, |ctx| {
        let (borrowed, child) = (Exclusive::default(), Exclusive::shared());
        let scoped = ctx.scope(|scope| {
            scope.task(()).run(|()| {
                let child = child.clone();
                ctx.task(()).run(move |()| child.add(1));
                borrowed.add(1);
            });
        });
        scoped.unwrap();
        assert_eq!((borrowed.get(), child.get()), (1, 1));
    });
}

/// Neither task is the scope's, so only their places in the order keep them from the slice.
#[test]
fn a_loan_ends_after_the_earlier_tasks_and_refuses_the_later() {
    model(1, FEW, |ctx| {
        let mut slice = [Exclusive::default()];
        let lent = ctx.scope(|scope| {
            let lent = scope.data(&mut slice);
            ctx.task(lent.write()).run(|lent| lent[0].add(1));
            lent
        });
        let late = ctx.task(lent.unwrap().write()).run(|lent| lent[0].add(10));
        slice[0].add(100);
        assert_eq!(late.wait().unwrap_err().kind(), ErrorKind::Invalid);
        assert_eq!(slice[0].get(), 101);
    });
}
