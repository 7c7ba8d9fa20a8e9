#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| restamp_fuzz::invariants::annotations(text));
