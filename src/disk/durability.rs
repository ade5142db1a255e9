/// Whether what is written must survive a power cut, or only a kill.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Durability {
    Synced,
    Unsynced,
}
