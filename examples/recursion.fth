\ Two ways to recurse deeply that never spill the ring of eight registers.

\ A call before ; is a jump, so this one needs no room at all.
: gcd ( a b -- divisor )  dup if  tuck mod recurse  else  drop  then ;

\ Here each call parks its own value on the return stack.
: fib ( n -- fibonacci )
  dup 2 < if exit then
  dup >r  1- recurse
  r> swap >r  2 - recurse
  r> + ;

1071 462 gcd . cr
25 fib . cr
