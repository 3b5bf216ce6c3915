"""From TOSA to a proven Ethos-U payload: Vela, its faults, repair and fitting."""
