class FilterModule:
    def filters(self):
        return {"title": lambda text: f"the role's {text}"}
