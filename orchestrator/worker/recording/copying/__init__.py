"""Write a call that failed as an ordinary case, which the gate can reduce."""
