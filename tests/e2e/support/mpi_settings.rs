//! The environment in which tests start `mpirun`.

pub fn mpi_settings() -> impl Iterator<Item = (&'static str, &'static str)> {
    let lines = include_str!("../../../scripts/one-host.env").lines();
    // Tests run side by side, and every job would be bound to the first cores.
    let unbound = ("OMPI_MCA_hwloc_base_binding_policy", "none");
    lines.filter_map(|line| line.split_once('=')).chain([unbound])
}
