"""`guards_of`: the guards of a call, for a compiler that doesn't use graphlift's graphs."""
