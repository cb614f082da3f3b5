# shellcheck shell=bash disable=SC2034
# The examples that have a kernel, and so take a place as their first argument.
# In two steps, so that finding none fails the check.
names=$(grep -l common::kernel runtime/examples/*.rs | xargs basename --suffix=.rs)
mapfile -t kernel_examples <<<"$names"
