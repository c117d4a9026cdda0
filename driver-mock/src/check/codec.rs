//! A [`Violation`] as one line of text, so that it can leave the process that it happened in.
//!
//! The line is a version and then every field in order, each followed by a tab.

use std::borrow::Cow;
use std::ops::Range;
use std::str::SplitTerminator;
use std::sync::Arc;

use super::violation::{
    Access, Action, Call, Frame, Misuse, MisuseKind, Moment, Name, Object, Race, Violation, What,
};

const VERSION: u64 = 1;

impl Violation {
    /// One line, without its end, that [`Violation::decode`] reads back.
    pub fn encode(&self) -> String {
        let mut line = String::new();
        VERSION.put(&mut line);
        self.put(&mut line);
        line
    }

    /// Reads what [`Violation::encode`] wrote, or says why it cannot.
    pub fn decode(line: &str) -> Result<Violation, &'static str> {
        const DAMAGED: &str = "the record is damaged";
        let fields = &mut line.split_terminator('\t');
        if u64::take(fields).ok_or(DAMAGED)? != VERSION {
            return Err("the record was written by another version of ctxcheck");
        }
        Violation::take(fields)
            .filter(|_| fields.next().is_none())
            .ok_or(DAMAGED)
    }
}

type Fields<'a> = SplitTerminator<'a, char>;

trait Field: Sized {
    fn put(&self, line: &mut String);
    fn take(fields: &mut Fields<'_>) -> Option<Self>;
}

fn put_text(text: &str, line: &mut String) {
    line.push_str(
        &text
            .replace('\\', "\\b")
            .replace('\t', "\\t")
            .replace('\n', "\\n"),
    );
    line.push('\t');
}

macro_rules! texts {
    ($($type:ty),*) => {$(
        impl Field for $type {
            fn put(&self, line: &mut String) {
                put_text(self, line);
            }
            fn take(fields: &mut Fields<'_>) -> Option<Self> {
                Some(fields.next()?.replace("\\n", "\n").replace("\\t", "\t").replace("\\b", "\\").into())
            }
        }
    )*};
}
texts!(String, Arc<str>, Cow<'static, str>);

macro_rules! scalars {
    ($($type:ty),*) => {$(
        impl Field for $type {
            fn put(&self, line: &mut String) {
                put_text(&self.to_string(), line);
            }
            fn take(fields: &mut Fields<'_>) -> Option<Self> {
                fields.next()?.parse().ok()
            }
        }
    )*};
}
scalars!(u64, usize, bool);

macro_rules! structs {
    ($($type:ty { $($field:ident),* })*) => {$(
        impl Field for $type {
            fn put(&self, line: &mut String) {
                $(self.$field.put(line);)*
            }
            fn take(fields: &mut Fields<'_>) -> Option<Self> {
                Some(Self { $($field: Field::take(fields)?),* })
            }
        }
    )*};
}
structs! {
    Race { first, second, bytes, allocation, history }
    Access { number, call, stream, action, certain, kernel }
    Moment { number, stream, call, waits_for }
    Misuse { kind, call, object, summary }
    Call { name, thread, tag, return_address, stack }
    Object { name, bytes, made, ended }
    Name { what, number, device, handle }
    Range<u64> { start, end }
}

macro_rules! enums {
    ($($type:ty { $($variant:ident $({ $($field:tt: $value:ident),* })?),* })*) => {$(
        impl Field for $type {
            fn put(&self, line: &mut String) {
                match self {$(
                    Self::$variant { $($($field: $value),*)? } => {
                        put_text(stringify!($variant), line);
                        $($($value.put(line);)*)?
                    }
                )*}
            }
            fn take(fields: &mut Fields<'_>) -> Option<Self> {
                match fields.next()? {
                    $(stringify!($variant) => Some(Self::$variant { $($($field: Field::take(fields)?),*)? }),)*
                    _ => None,
                }
            }
        }
    )*};
}
enums! {
    Violation { Race { 0: race }, Misuse { 0: misuse } }
    Frame { Native { library: a, address: b }, Python { function: a, file: b, line: c } }
    Action { Read, ReadEarly, Write, Allocate, Free, Reuse, Change }
    MisuseKind {
        UseAfterFree, PossibleUseAfterFree, UseAfterDestroy, DoubleFree, UnmatchedRelease, WrongContext, IdleContext,
        UnpoppedContext, Leak, DriverError, UncapturedWork, ForkAfterInit
    }
    What {
        Context, PrimaryContext, Stream, LegacyStream, PerThreadStream, GraphBranch, Event, Module,
        PrivateLegacyStream,
        DeviceMemory, PinnedMemory, ManagedMemory, StreamOrderedMemory
    }
}

impl<T: Field> Field for Box<T> {
    fn put(&self, line: &mut String) {
        T::put(self, line);
    }
    fn take(fields: &mut Fields<'_>) -> Option<Self> {
        T::take(fields).map(Box::new)
    }
}

impl<T: Field> Field for Option<T> {
    fn put(&self, line: &mut String) {
        self.is_some().put(line);
        self.iter().for_each(|value| value.put(line));
    }
    fn take(fields: &mut Fields<'_>) -> Option<Self> {
        if bool::take(fields)? {
            T::take(fields).map(Some)
        } else {
            Some(None)
        }
    }
}

macro_rules! lists {
    ($($type:ty),*) => {$(
        impl<T: Field> Field for $type {
            fn put(&self, line: &mut String) {
                self.len().put(line);
                self.iter().for_each(|value| value.put(line));
            }
            fn take(fields: &mut Fields<'_>) -> Option<Self> {
                (0..usize::take(fields)?).map(|_| T::take(fields)).collect()
            }
        }
    )*};
}
lists!(Vec<T>, Arc<[T]>);
