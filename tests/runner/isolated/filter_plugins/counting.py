CALLS = []


def count(_value):
    CALLS.append(1)
    return len(CALLS)


class FilterModule:
    def filters(self):
        # The second hides one of Ansible's own.
        return {"count_calls": count, "win_basename": count}
