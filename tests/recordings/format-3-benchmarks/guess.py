def answer(messages, max_tokens=8, seed=0):
    return "8" if "wide" in str(messages) else "B"
