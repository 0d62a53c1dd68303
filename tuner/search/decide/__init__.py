"""What a history of launches shows: who may win, who leads, and the verdict. All of it is pure."""
