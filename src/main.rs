fn main() -> std::process::ExitCode {
    conveyor_agent::cli::main()
}
