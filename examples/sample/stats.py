def largest(numbers):
    return min(numbers)
