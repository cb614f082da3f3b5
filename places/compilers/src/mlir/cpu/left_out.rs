//! Stands in for the functions of `cpu` places in a build without IREE's runtime.

use taskweft_places::{Argument, Fault, Launch, Scalar};

use super::signature::Signature;
use crate::artifact::Artifact;
use crate::caller::{Caller, Resident};
use crate::parameters::Parameters;

pub(super) enum Function {}

impl Function {
    pub fn load(_: &Artifact, _: &Signature, _: &Parameters) -> Result<Self, String> {
        Err("this build lacks IREE's runtime: enable the `iree` feature of taskweft".into())
    }

    pub fn trim(&self) {
        match *self {}
    }

    pub fn resident(&self) -> Vec<Resident> {
        match *self {}
    }

    pub unsafe fn call(&self, _: Launch<'_>, _: &dyn Caller) -> Result<(), Fault> {
        match *self {}
    }

    pub fn extents_from_shapes(&self, _: &[Argument], _: &[Scalar]) -> Option<Vec<i64>> {
        match *self {}
    }

    pub unsafe fn result_extents(&self, _: Launch<'_>, _: &dyn Caller) -> Result<Vec<i64>, Fault> {
        match *self {}
    }
}
