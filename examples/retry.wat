(module
  (import "host" "busy" (tag $busy (param i32)))
  (import "host" "fetch" (func $fetch (param i32) (result i32)))

  ;; Calls fetch with 1, 2 and 3, until it returns. Only the first two calls are guarded.
  (func (export "retry") (result i32) (local $attempt i32)
    (loop $again
      (local.set $attempt (i32.add (local.get $attempt) (i32.const 1)))
      (block $failed (result i32)
        (try_table (catch $busy $failed)
          (return (call $fetch (local.get $attempt))))
        (unreachable))
      (drop)
      (br_if $again (i32.lt_u (local.get $attempt) (i32.const 2))))
    (call $fetch (i32.const 3))))
