"""Every conclusion that is drawn from records. Reports and gates only present or test an `Assessment`."""
