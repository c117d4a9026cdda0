//! `check`, `replay` and `list`, as a script sees them.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use tempfile::TempDir;

const USE_LOST: &str = "check specimen:use-lost --cases 100";

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::with_prefix("dépôt with spaces").unwrap())
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ctxcheck"));
        command.args(arguments.split(' ')).current_dir(&self.0);
        command
    }

    /// The exit code, and stdout followed by stderr.
    fn run(&self, arguments: &str) -> (i32, String) {
        let output = self.command(arguments).output().unwrap();
        let text = [output.stdout, output.stderr].concat();
        (
            output.status.code().unwrap(),
            String::from_utf8(text).unwrap(),
        )
    }

    fn expect(&self, arguments: &str, code: i32) -> String {
        let (actual, text) = self.run(arguments);
        assert_eq!(actual, code, "{text}");
        text
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }
}

/// A program of two threads that `specimen:use-lost` fails.
const TWO_THREADS: &str = "ctxcheck 1
subject specimen:use-lost
stream a on gpu0
stream b on gpu1
t0: use a
t1: use b
t0: with b
t0: end by panic
";

#[test]
fn reports_read_as_they_should() {
    let folder = Folder::new();
    folder.write("two.ctx", TWO_THREADS);
    insta::assert_snapshot!("text", folder.expect("replay two.ctx", 1));
    insta::assert_snapshot!("json", folder.expect("replay two.ctx --format json", 1));
    insta::assert_snapshot!("junit", folder.expect("replay two.ctx --format junit", 1));
    insta::assert_snapshot!("pass", folder.expect("replay two.ctx --subject ambient", 0));
    let exhaustive = "check specimen:use-lost --exhaustive 3 --threads 1 --devices 1";
    insta::assert_snapshot!("search", folder.expect(exhaustive, 1));
}

#[test]
fn a_failure_is_saved_and_its_replay_command_fails_again() {
    let folder = Folder::new();
    let report = folder.expect(USE_LOST, 1);
    let replay = report
        .lines()
        .find_map(|line| line.split_once(" ctxcheck "))
        .unwrap()
        .1;
    assert!(
        folder
            .expect(replay, 1)
            .starts_with("error[stream-not-restored]")
    );
    folder.expect(&format!("{replay} --subject ambient"), 0);
    assert_eq!(
        folder.expect(USE_LOST, 1),
        report,
        "a saved file changes nothing"
    );
}

#[test]
fn the_replay_command_survives_a_shell_whatever_the_folder_is_called() {
    let folder = Folder::new();
    let mut check = folder.command(&format!("{USE_LOST} --save"));
    let report = check
        .arg("l'été \"$HOME\" `id`; *")
        .output()
        .unwrap()
        .stdout;
    let report = String::from_utf8(report).unwrap();
    let mut lines = report.lines();
    let (_, replay) = lines.find_map(|it| it.split_once(" ctxcheck ")).unwrap();
    let script = format!("\"$0\" {replay}");
    let mut shell = Command::new("sh");
    shell.args(["-c", &script, env!("CARGO_BIN_EXE_ctxcheck")]);
    let output = shell.current_dir(&folder.0).output().unwrap();
    assert!(
        output.stdout.starts_with(b"error[stream-not-restored]"),
        "{output:?}"
    );
}

#[test]
fn a_program_with_the_most_threads_and_devices_runs() {
    let folder = Folder::new();
    let steps: String = (0..64).map(|n| format!("t{n}: push gpu{n}\n")).collect();
    folder.write("wide.ctx", format!("ctxcheck 1\n{steps}"));
    assert!(
        folder
            .expect("replay wide.ctx --verbose", 0)
            .contains("push 64")
    );
}

#[test]
fn saved_failures_run_first() {
    let folder = Folder::new();
    let too_few = "check specimen:use-lost --exhaustive 1";
    folder.expect(too_few, 0);
    folder.write("ctxcheck-failures/old.ctx", TWO_THREADS);
    assert!(folder.expect(too_few, 1).contains("old.ctx"));
}

#[test]
fn saving_never_overwrites_another_file() {
    let folder = Folder::new();
    folder.write("ctxcheck-failures/stream-not-restored.ctx", TWO_THREADS);
    folder.expect(USE_LOST, 1);
    assert_eq!(
        folder.read("ctxcheck-failures/stream-not-restored.ctx"),
        TWO_THREADS
    );
    assert!(
        folder
            .read("ctxcheck-failures/stream-not-restored-2.ctx")
            .ends_with("t0: end\n")
    );
}

#[test]
fn a_finding_that_cannot_be_saved_or_written_is_still_printed() {
    let folder = Folder::new();
    folder.write("file", "");
    let report = folder.expect(&format!("{USE_LOST} --save file/failures"), 1);
    assert!(
        report.contains("not saved") && report.contains("t0: end"),
        "{report}"
    );

    let full = fs::File::create("/dev/full").unwrap();
    let output = folder.command(USE_LOST).stdout(full).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(output.stderr.starts_with(b"error[stream-not-restored]"));
}

#[test]
fn an_interrupted_search_keeps_its_finding_and_is_never_a_pass() {
    for (subject, code) in [("specimen:init-leaves-context", 1), ("ambient", 2)] {
        let folder = Folder::new();
        let mut command = folder.command(&format!("check {subject} --cases 1000000000"));
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        // Some CPU time in the child means that the search is under way.
        let stat = format!("/proc/{}/stat", child.id());
        let ticks = || {
            fs::read_to_string(&stat)
                .unwrap()
                .split(' ')
                .nth(13)
                .unwrap()
                .parse::<u32>()
                .unwrap()
        };
        while ticks() < 50 {
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        let id = child.id().to_string();
        // Twice, as `timeout` sends it.
        let twice = "kill -INT $0; : $(:); kill -INT $0";
        assert!(
            Command::new("sh")
                .args(["-c", twice, &id])
                .status()
                .unwrap()
                .success()
        );
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().ends_with("programs: interrupted")));
        assert_eq!(child.wait().unwrap().code(), Some(code));
    }
}

#[test]
fn utf_16_and_stray_bytes_in_comments_are_read() {
    let folder = Folder::new();
    let text = format!("\u{feff}{TWO_THREADS}");
    let little: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin = [TWO_THREADS.as_bytes(), b"# caf\xe9\n"].concat();
    let reports = [TWO_THREADS.into(), little, latin].map(|bytes: Vec<u8>| {
        folder.write("two.ctx", bytes);
        folder.expect("replay two.ctx", 1)
    });
    assert!(reports.iter().all(|report| *report == reports[0]));
}

#[test]
fn bad_input_gets_its_cause_and_exit_2() {
    let folder = Folder::new();
    folder.write("typo.ctx", "ctxcheck 1\nt0: wiht gpu0\n");
    folder.write("unknown.ctx", "ctxcheck 1\n\n  t0: use b\n");
    folder.write(
        "unpaired.ctx",
        "ctxcheck 1\nt0: with gpu0\nt0: foreign push gpu0\nt0: end\n",
    );
    folder.write("newer.ctx", "ctxcheck 2\n");
    folder.write("empty.ctx", "ctxcheck 1\n");
    folder.write("huge.ctx", vec![b'\n'; 17 << 20]);
    folder.write("none/readme", "");
    let commands = [
        "replay typo.ctx",
        "replay unknown.ctx",
        "replay unpaired.ctx",
        "replay newer.ctx",
        "replay empty.ctx",
        "replay huge.ctx",
        "replay missing.ctx",
        "replay none",
        "check use-lots",
        "check --devices 0",
        "check --threads 65",
        "check --cases 0",
        "check --shard 0/4",
        "check --exhaustive 9",
    ];
    let said = commands.map(|command| format!("$ {command}\n{}", folder.expect(command, 2)));
    insta::assert_snapshot!(said.concat());
}

#[test]
fn the_cuda_backend_without_a_device_exits_2_with_one_line() {
    let folder = Folder::new();
    // Where there is a driver, this hides its devices.
    let mut command = folder.command("check --backend cuda");
    let output = command.env("CUDA_VISIBLE_DEVICES", "").output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert_eq!(
        (output.status.code(), said.lines().count()),
        (Some(2), 1),
        "{said}"
    );
    assert!(
        said.contains("no CUDA driver") || said.contains("cuInit failed"),
        "{said}"
    );
}

#[test]
fn the_cuda_backend_runs_on_the_mock_and_says_so() {
    let folder = Folder::new();
    let own = env!("CARGO_BIN_EXE_ctxcheck");
    let mut command = folder.command("run --devices 1 --");
    command
        .arg(own)
        .args("check --backend cuda --cases 100".split(' '));
    let output = command.output().unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.success(), "{said}");
    assert!(
        said.contains("not a GPU") && said.contains("4 devices on 1 real one"),
        "{said}"
    );
}

#[test]
fn the_list_and_the_docs_have_every_kind_of_finding() {
    let list = Folder::new().expect("list", 0);
    assert!(list.contains("specimen:use-lost"));
    let docs = include_str!("../../docs/findings.md");
    for kind in ctxcheck::finding::Kind::ALL {
        assert!(list.contains(kind.name()), "{kind}");
        assert!(
            docs.contains(&format!("`{kind}`")),
            "docs/findings.md lacks {kind}"
        );
    }
}

#[test]
fn a_replay_that_skips_a_step_or_a_fault_is_incomplete() {
    let folder = Folder::new();
    for (step, says) in [
        ("call transmogrify", "the subject did not take step 2"),
        (
            "use gpu1, call 99 fails",
            "no driver call was made to fail in step 2",
        ),
    ] {
        folder.write("a.ctx", format!("ctxcheck 1\nt0: use gpu0\nt0: {step}\n"));
        let report = folder.expect("replay a.ctx", 0);
        assert!(
            report.contains(says) && report.contains("\nincomplete: "),
            "{report}"
        );
        folder.expect("replay a.ctx --deny incomplete", 1);
    }
    // The `end` is skipped because its `with` failed, as it was meant to.
    folder.write(
        "a.ctx",
        "ctxcheck 1\nt0: with gpu1, call 1 fails\nt0: end\n",
    );
    assert!(
        folder
            .expect("replay a.ctx --deny incomplete", 0)
            .starts_with("ok: ")
    );
}
