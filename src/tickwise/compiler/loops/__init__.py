"""Compiles the scalar loops around the vector kernels, from their Python source to LLVM IR.

A loop is a plain function over numbers, arrays, records, tuples, named tuples and None. It allocates nothing
and checks no index. Each value has a type when the function is compiled, so a test for None costs nothing.
It may have:

- assignments, `if`, `while`, `break`, `continue`, `return`, and `for` over a range, an array or `enumerate`;
- all operators on numbers but `**`, with the result types of `numbers.py`;
- indices, which count from the end if negative, and slices without a step, which a number can fill;
- records, whose fields are attributes. One that is assigned to an array's element is copied;
- calls of other loops, of the number types, and of `len`, `min`, `max`, `abs`, `np.rint` and `np.sqrt`.

Anything else is refused, with its line. So is a name that some path has left without a value.
"""
