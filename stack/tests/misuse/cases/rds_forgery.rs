// Only a drain that is over makes the proof that lets RDS free its memory.

fn forged_drain<S: storage::Storage>() {
    any::<rds::Drained<S>>(); //~ legal
    rds::Drained::<S>(any()); //~ E0423 cannot initialize a tuple struct which contains private fields
}
