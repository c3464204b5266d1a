# Multiple shooting: u solves the equation from an unknown initial condition.
name: propagator
