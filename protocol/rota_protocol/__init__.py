"""What all of Rota's processes share: the model, messages, codec, schedules, journal and client."""
