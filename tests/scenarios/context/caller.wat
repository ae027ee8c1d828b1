;; A waPC policy that makes the host calls its request spells out, and reports the last reply.
;; Bytes travel as two letters from a to p each, so that no JSON has to be read or written here.
(module
  (import "wapc" "__guest_request" (func $request (param i32 i32)))
  (import "wapc" "__guest_response" (func $respond (param i32 i32)))
  (import "wapc" "__host_call" (func $call (param i32 i32 i32 i32 i32 i32 i32 i32) (result i32)))
  (import "wapc" "__host_response_len" (func $reply_length (result i32)))
  (import "wapc" "__host_response" (func $reply (param i32)))
  (import "wapc" "__host_error_len" (func $error_length (result i32)))
  (import "wapc" "__host_error" (func $error (param i32)))
  (memory (export "memory") 96)
  (data (i32.const 0) "kubewarden\"v1\"{\"valid\":true}")
  (data (i32.const 996) "{\"accepted\":true,\"message\":\"")
  (global $message i32 (i32.const 1024))
  (global $buffer i32 (i32.const 0x300000))

  ;; Decodes what follows the first ^ in the buffer to its start, and gives the end.
  (func $decode (param $length i32) (result i32)
    (local $from i32) (local $to i32) (local $pair i32)
    (local.set $from (local.tee $to (global.get $buffer)))
    (loop $search
      (if (i32.ge_u (i32.sub (local.get $from) (local.get $to)) (local.get $length))
        (then (return (local.get $to))))
      (local.set $from (i32.add (local.get $from) (i32.const 1)))
      (br_if $search (i32.ne (i32.load8_u (i32.sub (local.get $from) (i32.const 1))) (i32.const 94))))
    (loop $next
      (local.set $pair (i32.sub (i32.load16_u (local.get $from)) (i32.const 0x6161)))
      (if (i32.eqz (i32.and (local.get $pair) (i32.const 0xf0f0)))
        (then
          (i32.store8 (local.get $to)
            (i32.or (i32.shl (local.get $pair) (i32.const 4)) (i32.shr_u (local.get $pair) (i32.const 8))))
          (local.set $from (i32.add (local.get $from) (i32.const 2)))
          (local.set $to (i32.add (local.get $to) (i32.const 1)))
          (br $next))))
    (local.get $to))

  ;; Each call is three lengths, then namespace, operation and payload. Stops at a failure.
  (func $call_all (param $end i32) (result i32)
    (local $at i32) (local $operation i32) (local $payload i32)
    (local.set $at (global.get $buffer))
    (loop $next
      (if (i32.lt_u (local.get $at) (local.get $end))
        (then
          (local.set $operation (i32.add (i32.add (local.get $at) (i32.const 12)) (i32.load (local.get $at))))
          (local.set $payload (i32.add (local.get $operation) (i32.load offset=4 (local.get $at))))
          (if (i32.eqz (call $call (i32.const 0) (i32.const 10)
                (i32.add (local.get $at) (i32.const 12)) (i32.load (local.get $at))
                (local.get $operation) (i32.load offset=4 (local.get $at))
                (local.get $payload) (i32.load offset=8 (local.get $at))))
            (then (return (i32.const 0))))
          (local.set $at (i32.add (local.get $payload) (i32.load offset=8 (local.get $at))))
          (br $next))))
    (i32.const 1))

  ;; Answers with a mark and then the buffer's first bytes.
  (func $report (param $mark i32) (param $length i32)
    (local $done i32) (local $to i32) (local $byte i32)
    (i32.store8 (global.get $message) (local.get $mark))
    (local.set $to (i32.add (global.get $message) (i32.const 1)))
    (loop $next
      (if (i32.lt_u (local.get $done) (local.get $length))
        (then
          (local.set $byte (i32.load8_u (i32.add (global.get $buffer) (local.get $done))))
          (i32.store8 (local.get $to) (i32.add (i32.shr_u (local.get $byte) (i32.const 4)) (i32.const 97)))
          (i32.store8 offset=1 (local.get $to) (i32.add (i32.and (local.get $byte) (i32.const 15)) (i32.const 97)))
          (local.set $done (i32.add (local.get $done) (i32.const 1)))
          (local.set $to (i32.add (local.get $to) (i32.const 2)))
          (br $next))))
    (i32.store16 (local.get $to) (i32.const 0x7d22))
    (call $respond (i32.const 996) (i32.sub (local.get $to) (i32.const 994))))

  ;; The three operations have names of different lengths.
  (func (export "__guest_call") (param $name i32) (param $length i32) (result i32)
    (if (i32.eq (local.get $name) (i32.const 16))
      (then (call $respond (i32.const 10) (i32.const 4)) (return (i32.const 1))))
    (if (i32.eq (local.get $name) (i32.const 17))
      (then (call $respond (i32.const 14) (i32.const 14)) (return (i32.const 1))))
    (call $request (i32.const 64) (global.get $buffer))
    (if (call $call_all (call $decode (local.get $length)))
      (then (call $reply (global.get $buffer)) (call $report (i32.const 43) (call $reply_length)))
      (else (call $error (global.get $buffer)) (call $report (i32.const 45) (call $error_length))))
    (i32.const 1)))
