//! Finding the process's Python, or else starting the one that `python3` is.

use crate::api::Api;
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use once_cell::sync::OnceCell;
use std::ffi::{CString, OsStr};
use std::mem::ManuallyDrop;
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};

/// Prints the executable, and then each place where its library may be.
const ASK_PYTHON: &str = "
import os, sys, sysconfig
if sys.version_info < (3, 11):
    sys.exit('it is older than Python 3.11')
folders = [sysconfig.get_config_var('LIBDIR'), os.path.join(sys.base_prefix, 'lib')]
name = 'libpython%s.so.1.0' % sysconfig.get_config_var('LDVERSION')
lines = [sys.executable] + [os.path.join(folder, name) for folder in folders] + [name]
sys.stdout.buffer.write(os.fsencode('\\n'.join(lines)))
";

pub struct Interpreter {
    pub api: Api,
    /// Whether it was started here, and so has no program of its own.
    pub is_embedded: bool,
}

static INTERPRETER: OnceCell<Interpreter> = OnceCell::new();

impl Interpreter {
    pub fn get() -> Result<&'static Self, String> {
        INTERPRETER.get_or_try_init(|| {
            // SAFETY: the program is never unloaded, and asking whether Python runs needs no GIL.
            unsafe {
                match Api::bind(&ManuallyDrop::new(Library::this())) {
                    Ok(api) if (api.is_initialized)() != 0 => Ok(Self { api, is_embedded: false }),
                    _ => embed()
                        .map_err(|why| format!("it needs the `python3` on your PATH, which cannot be used: {why}")),
                }
            }
        })
    }

    /// For code that runs only once there is one.
    pub fn existing() -> Option<&'static Self> {
        INTERPRETER.get()
    }
}

fn embed() -> Result<Interpreter, String> {
    // With a safe path, no file in the working directory replaces a module.
    let mut python = Command::new("python3");
    let answer = python
        .env("PYTHONSAFEPATH", "1")
        .args(["-c", ASK_PYTHON])
        .stdin(Stdio::null())
        .output()
        .map_err(|why| why.to_string())?;
    if !answer.status.success() {
        return Err(String::from_utf8_lossy(&answer.stderr).trim().into());
    }
    let mut lines = answer.stdout.split(|&byte| byte == b'\n');
    let executable = CString::new(lines.next().unwrap_or_default()).unwrap_or_default();
    // Its extension modules expect to find its symbols in the program.
    // SAFETY: Python is trusted, as a plugin is.
    let library =
        lines.find_map(|path| unsafe { Library::open(Some(OsStr::from_bytes(path)), RTLD_NOW | RTLD_GLOBAL) }.ok());
    let library =
        ManuallyDrop::new(library.ok_or("it has no shared library; on Debian, `apt install python3-dev` brings that")?);
    // SAFETY: the library stays loaded, and this is the documented way to start Python and then let go of its GIL.
    unsafe {
        let api = Api::bind(&library)?;
        // Python finds its virtual environment from its executable.
        (api.set_program_name)((api.decode_locale)(executable.as_ptr(), std::ptr::null_mut()));
        (api.initialize)(0);
        // The first import of `signal` takes Ctrl-C over, and no Python program is there to answer it.
        let mut interrupt = std::mem::zeroed();
        libc::sigaction(libc::SIGINT, std::ptr::null(), &mut interrupt);
        (api.import)(c"signal".as_ptr());
        (api.clear_error)();
        libc::sigaction(libc::SIGINT, &interrupt, std::ptr::null_mut());
        (api.save_thread)();
        Ok(Interpreter { api, is_embedded: true })
    }
}
