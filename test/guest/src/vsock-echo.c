// vsock-echo PORT sends back whatever each connection to a VSOCK port sends.
#include <err.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include <linux/vm_sockets.h>

int main(int argc, char **argv) {
	if (argc != 2)
		errx(2, "usage: vsock-echo PORT");
	struct sockaddr_vm address = {.svm_family = AF_VSOCK, .svm_cid = VMADDR_CID_ANY, .svm_port = atoi(argv[1])};
	int listener = socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 16))
		err(1, "listen on port %s", argv[1]);
	signal(SIGCHLD, SIG_IGN);
	for (;;) {
		int connection = accept(listener, NULL, NULL);
		if (connection < 0)
			err(1, "accept");
		if (fork() == 0) {
			dup2(connection, STDIN_FILENO);
			dup2(connection, STDOUT_FILENO);
			execlp("cat", "cat", NULL);
			err(1, "cat");
		}
		close(connection);
	}
}
