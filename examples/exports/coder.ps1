# Written by spectune from the profile coder.
# Arguments are passed on to llama-server, after the tuned ones.
$ErrorActionPreference = 'Stop'
$start = New-Object System.Diagnostics.ProcessStartInfo
$start.FileName = '/opt/llama.cpp/llama-server'
$start.EnvironmentVariables['CUDA_VISIBLE_DEVICES'] = '0'
$words = @(
    '-m', '/models/coder-Q4_K_M.gguf'
    '-c', '16384'
    '-np', '1'
    '--port', '8081'
    '-ngl', 'all'
    '-fa', 'on'
    '--spec-type', 'ngram-mod,draft-mtp'
    '--spec-ngram-mod-n-max', '96'
    '--spec-draft-n-max', '3'
)
$quoted = foreach ($word in $words + $args) {
    '"' + ($word -join ',' -replace '(\\*)"', '$1$1\"' -replace '(\\+)\z', '$1$1') + '"'
}
$start.Arguments = $quoted -join ' '
$start.UseShellExecute = $false
$start.WorkingDirectory = (Get-Location -PSProvider FileSystem).ProviderPath
$process = [System.Diagnostics.Process]::Start($start)
$process.WaitForExit()
exit $process.ExitCode
