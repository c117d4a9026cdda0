//! Input and output. On a protected page a system call would fail rather than fault, so its buffers
//! are opened for as long as it takes.

use libc::{iovec, msghdr};

use super::LibcCall;
use crate::native::mapping::try_read;
use crate::native::protection::{self, Opened};
use crate::native::{host_access, system};

/// The kernel refuses a longer vector.
const MAX_PIECES: usize = 1024;

#[derive(Clone, Copy)]
enum Buffers {
    One(usize, usize),
    Vector(usize, usize),
    Message(usize),
}
use Buffers::{Message, One, Vector};

fn transfer(call: LibcCall, buffers: Buffers, sends: bool) -> usize {
    if !protection::is_in_use() {
        return call.pass_on();
    }
    let opened = Opened::new();
    system::keeping_errno(|| open(&opened, buffers, sends.then(|| call.name())));
    let result = call.pass_on();
    system::keeping_errno(|| drop(opened));
    result
}

/// `sender` names the call if it reads the bytes. What a call writes, the checksum finds.
fn open(opened: &Opened, buffers: Buffers, sender: Option<&'static str>) {
    const WORD: usize = size_of::<usize>();
    // A bad pointer is the kernel's to refuse.
    let two_words = |address: usize| {
        let mut bytes = [0; 2 * WORD];
        open(opened, One(address, bytes.len()), None);
        let is_there = try_read(address as u64, &mut bytes);
        is_there.then(|| [0, 1].map(|index| usize::from_ne_bytes(bytes.as_chunks().0[index])))
    };
    match buffers {
        One(address, size) => {
            let bytes = address as u64..address.saturating_add(size) as u64;
            opened.add(bytes.clone());
            if let Some(name) = sender.filter(|_| protection::is_watched(&bytes)) {
                host_access::output(name, bytes);
            }
        }
        Vector(pieces, count) => {
            let places = (0..MAX_PIECES.min(count as u32 as usize))
                .map(|index| pieces.wrapping_add(index * size_of::<iovec>()));
            for [address, size] in places.map_while(two_words) {
                open(opened, One(address, size), sender);
            }
        }
        Message(header) => {
            let field = header.wrapping_add(std::mem::offset_of!(msghdr, msg_iov));
            if let Some([pieces, count]) = two_words(field) {
                open(opened, Vector(pieces, count), sender);
            }
        }
    }
}

/// Writes a body for each layout of arguments.
macro_rules! bodies {
    ($($name:ident($($argument:pat),*) => $buffers:expr, $sends:literal;)*) => {$(
        pub fn $name(call: LibcCall) -> usize {
            let [$($argument,)* ..] = call.arguments;
            transfer(call, $buffers, $sends)
        }
    )*};
}

bodies! {
    fills(_, at, size) => One(at, size), false;
    sends(_, at, size) => One(at, size), true;
    fills_vector(_, at, count) => Vector(at, count), false;
    sends_vector(_, at, count) => Vector(at, count), true;
    fills_message(_, at) => Message(at), false;
    sends_message(_, at) => Message(at), true;
    fills_items(at, size, count) => One(at, size.saturating_mul(count)), false;
    fills_checked_items(at, _, size, count) => One(at, size.saturating_mul(count)), false;
    sends_items(at, size, count) => One(at, size.saturating_mul(count)), true;
    fills_first(at, size) => One(at, size), false;
}

pub fn by_number(call: LibcCall) -> usize {
    let [number, a, b, c, ..] = call.arguments;
    let (buffers, sends) = match number as libc::c_long {
        libc::SYS_read | libc::SYS_pread64 | libc::SYS_recvfrom => (One(b, c), false),
        libc::SYS_write | libc::SYS_pwrite64 | libc::SYS_sendto => (One(b, c), true),
        libc::SYS_readv | libc::SYS_preadv | libc::SYS_preadv2 => (Vector(b, c), false),
        libc::SYS_writev | libc::SYS_pwritev | libc::SYS_pwritev2 => (Vector(b, c), true),
        libc::SYS_recvmsg => (Message(b), false),
        libc::SYS_sendmsg => (Message(b), true),
        libc::SYS_getrandom => (One(a, b), false),
        _ => return small_buffers(call),
    };
    transfer(call, buffers, sends)
}

/// Any of its arguments may point to a path or a structure.
pub fn small_buffers(call: LibcCall) -> usize {
    if !protection::protects_any() {
        return call.pass_on();
    }
    let opened = Opened::new();
    system::keeping_errno(|| {
        let addresses = call.arguments.map(|it| it as u64);
        for address in addresses.into_iter().filter(|it| protection::explains(*it)) {
            opened.add(address..address + libc::PATH_MAX as u64);
        }
    });
    let result = call.pass_on();
    system::keeping_errno(|| drop(opened));
    result
}
