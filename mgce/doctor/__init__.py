"""`mgce doctor`: does this machine give the right answers?"""
