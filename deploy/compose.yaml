# A shared Airlock server whose sandboxes are containers of this same engine.
#
#   cp example.env .env    # and set DOCKER_GID
#   docker compose up --detach --build
#   docker compose exec airlock airlock token create --user developer
name: airlock
services:
  airlock:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    env_file: .env
    ports:
      # Tokens and secrets cross this port. Publish it further only with TLS.
      - 127.0.0.1:7420:7420
    volumes:
      - state:/var/lib/airlock
      # Whoever controls the server controls the engine, and so the host. Sandboxes never see this socket.
      - /var/run/docker.sock:/var/run/docker.sock
    group_add:
      - ${DOCKER_GID:?set it in .env to the output of stat -c %g /var/run/docker.sock}
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    restart: unless-stopped
volumes:
  state:
