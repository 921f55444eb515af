"""Trading on order books: the backtest of a strategy, and parent orders worked by an algorithm."""
