"""Users at full size, on the twin: how near does spectune come to an expert, and how soon?"""
