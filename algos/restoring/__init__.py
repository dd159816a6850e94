"""The parts of Go-Explore, which learns by putting environments back into states that it has saved."""
